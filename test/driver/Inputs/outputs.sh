# Runs the given command with each kind of thing after -o, in the current folder.
set -x
rm -rf out && mkdir out
"$@" -o out/expected
with_full_disk() { if prlimit --fsize=100 "$@" 2>&1 | grep -q 'error: cannot write'; then return; fi; false; }

echo old > out/plain
chmod 640 out/plain
with_full_disk "$@" -o out/plain
echo old | cmp - out/plain
"$@" -o out/plain
cmp out/expected out/plain
test "$(stat -c %a out/plain)" = 640

echo old > out/target
ln -s target out/first
ln -s first out/second
with_full_disk "$@" -o out/second
echo old | cmp - out/target
"$@" -o out/second
test -L out/first -a -L out/second
cmp out/expected out/target

ln -s absent out/dangling
"$@" -o out/dangling
test -L out/dangling
cmp out/expected out/absent

cat out/expected out/expected > out/longer
ln out/longer out/hard
with_full_disk "$@" -o out/hard
cat out/expected out/expected | cmp - out/longer
"$@" -o out/hard
cmp out/expected out/longer

mkfifo out/fifo
timeout 60 cat out/fifo > out/received &
"$@" -o out/fifo
wait $!
test -p out/fifo
cmp out/expected out/received

echo old > out/log
"$@" -o /proc/self/fd/1 >> out/log
echo old | cat - out/expected | cmp - out/log

with_full_disk "$@" -o out/new
test ! -e out/new -a -z "$(find out -name '*.part')"

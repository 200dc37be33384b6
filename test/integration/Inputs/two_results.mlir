!mebibyte = tensor<262144xf32>

func.func @f(%x: !mebibyte) -> (!mebibyte, !mebibyte) {
  %empty = tensor.empty() : !mebibyte
  %negated = linalg.map { arith.negf } ins(%x : !mebibyte) outs(%empty : !mebibyte)
  %magnitude = linalg.map { math.absf } ins(%x : !mebibyte) outs(%empty : !mebibyte)
  return %negated, %magnitude : !mebibyte, !mebibyte
}

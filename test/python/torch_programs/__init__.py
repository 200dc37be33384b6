"""Seeded random PyTorch programs, and their comparison with eager."""

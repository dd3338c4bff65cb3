"""What each level of the compiler can say: types, ops, verifiers and inference rules."""

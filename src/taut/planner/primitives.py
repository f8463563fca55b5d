"""The elementwise operations that kernels compute. A test checks that the code generator has a row for each."""

# Roughly the instructions that each takes on one vector. The planner weighs recomputing against storing with these.
COSTS: dict[str, int] = {
    **dict.fromkeys(("astype", "bitcast", "where", "positive", "negative", "absolute", "fabs", "conjugate"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "square", "copysign", "signbit"), 1),
    **dict.fromkeys(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), 1),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), 1),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), 1),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite", "watch_finite"), 1),
    **dict.fromkeys(("minimum", "maximum", "fmin", "fmax", "sign", "left_shift", "right_shift"), 2),
    **dict.fromkeys(("deg2rad", "radians", "rad2deg", "degrees"), 1),
    **dict.fromkeys(("heaviside", "bitwise_count", "nextafter", "ldexp"), 8),
    **dict.fromkeys(("divide", "reciprocal", "sqrt"), 8),
    **dict.fromkeys(("floor_divide", "remainder", "fmod", "hypot"), 20),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "cbrt"), 25),
    **dict.fromkeys(("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh"), 35),
    **dict.fromkeys(("power", "float_power", "arcsinh", "arccosh", "arctanh", "logaddexp", "logaddexp2", "erfc"), 60),
}

"""Placeholders, constants and variables."""

import numpy as np
from oracle import normal

from selector_cases.table import INF, NAN, G, case, code, i32

SCALARS = [
    (2.5, "float16", 2.5),
    (1e9, "float16", INF),
    (-INF, "float32", -INF),
    (1e300, "float32", INF),
    (3, "bfloat16", 3),
    (-2.9, "int32", -2),
    (NAN, "int16", 0),
    (2.0**63, "int64", 2**63 - 1),
    (INF, "uint64", 2**64 - 1),
    (-1, "uint8", 0),
    (0.5, "bool", True),
    (2, "complex64", 2),
]


def cases(rng):
    x, y = normal(rng, 2, 2, 3)
    yield case("placeholderWithShape:", [2, 3], then=lambda p, t: p.feed(t, x), gives=x)
    for shape in [-1, 3], None:
        selector, fed = "placeholderWithShape:dataType:", lambda p, t: p.feed(t, i32(x))
        yield case(selector, shape, code("int32"), then=fed, gives=i32(x), static=False)

    for data in x.tobytes() + b"more", G.NSData.dataWithBytes_length_(x, x.nbytes):
        yield case(
            "constantWithData:shape:dataType:", data, [3, 2], code(x.dtype), gives=x.reshape(3, 2)
        )
    for value, dtype, element in SCALARS:
        yield case(
            "constantWithScalar:dataType:", value, code(dtype), gives=np.array(element, dtype)
        )
        for shape in [1, 2], [9, 8]:
            gives = np.full(shape, element, dtype)
            yield case("constantWithScalar:shape:dataType:", value, shape, code(dtype), gives=gives)
    start, kind = "constantWithRealPart:imaginaryPart:", code("complex64")
    yield case(start, 1, -2.5, gives=1 - 2.5j)
    yield case(f"{start}dataType:", 1, -2.5, kind, gives=1 - 2.5j)
    yield case(f"{start}shape:dataType:", 1, -2.5, [7, 6], kind, gives=np.full((7, 6), 1 - 2.5j))

    def variable(p):
        return p.variable(x)

    def around_an_assign(p, before):
        return [before, *p.after([p("assignVariable:withValueOfTensor:", variable, y)], variable)]

    yield case("variableWithData:shape:dataType:", x.tobytes(), [2, 3], code(x.dtype), gives=x)
    yield case(
        "variableFromTensorWithTensor:",
        lambda p: p("squareWithTensor:", p.constant(x)),
        gives=x * x,
    )
    yield case(
        "variableFromTensorWithTensor:", lambda p: p.constant(np.int64(7)), gives=np.int64(7)
    )
    yield case("readVariable:", variable, then=around_an_assign, gives=[x, y])
    yield case("identityWithTensor:", variable, then=around_an_assign, gives=[x, y])
    assign = "assignVariable:withValueOfTensor:"
    yield case(assign, variable, y, then=lambda p, done: p.after([done], variable), gives=y)
    yield case(assign, variable, y, then=lambda p, unused: variable(p), gives=x)

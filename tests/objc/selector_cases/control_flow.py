"""Branches, loops, control dependencies and calls."""

import numpy as np

from selector_cases.table import G, Program, case, code, f32, i32

IF = "ifWithPredicateTensor:thenBlock:elseBlock:"
WHILE = "whileWithInitialInputs:before:after:"
RANGE = "forLoopWithLowerBound:upperBound:step:initialBodyArguments:body:"
REPEAT = "forLoopWithNumberOfIterations:initialBodyArguments:body:"
DEPEND = "controlDependencyWithOperations:dependentBlock:"
X = f32([1, 2, 3])


def binary(p, name, *operands):
    a, b = (p.constant(x) if isinstance(x, np.ndarray) else x for x in operands)
    return p(f"{name}WithPrimaryTensor:secondaryTensor:", a, b)


def counter(p):
    return p.variable(i32(0))


def count(p, by=1):
    total = binary(p, "addition", counter(p), i32(by))
    return p("assignVariable:withValueOfTensor:", counter, total)


def and_the_count(p, results):
    return [*results, *p.after([results[0].operation()], counter)]


def outer(p):
    """A tensor of the enclosing scope. A case makes it first, with `making_outer`."""
    return p.kept["outer"]


def making_outer(argument):
    def make(p):
        p.kept["outer"] = p.fed(X)
        return p.fed(argument)

    return make


def cases(rng):
    yield from branches()
    yield from loops()
    yield from dependencies()
    yield from calls()


def branches():
    def then(p):
        count(p)
        return [p("squareWithTensor:", outer), outer(p)]

    def otherwise(p):
        return G.NSArray.arrayWithObjects_(p("negativeWithTensor:", outer), p.constant(-X), None)

    for predicate, gives in [
        (np.array(True), [X * X, X, i32(1)]),
        (f32([0.5]), [X * X, X, i32(1)]),
        (i32([[0]]), [-X, -X, i32(0)]),
    ]:
        yield case(IF, making_outer(predicate), then, otherwise, then=and_the_count, gives=gives)
    blocks = lambda p: [p.constant(X)], lambda p: [p.constant(X[:2])]
    yield case(IF, np.array(False), *blocks, gives=X[:2], static=False)

    def only_counts(p):
        p.kept["assign"] = count(p)
        return []

    def once_counted(p, results):
        return [*results, *p.after([p.kept["assign"]], counter)]

    for truth in False, True:
        yield case(IF, np.array(truth), only_counts, None, then=once_counted, gives=i32(truth))


def loops():
    def before(p, state, results):
        count(p)
        results.addObject_(binary(p, "multiplication", state[0], f32(2)))
        results.append(p("castTensor:toType:", state[0], code("int32")))
        return binary(p, "lessThan", state[0], f32(10))

    def after(p, values):
        return [binary(p, "addition", values.objectAtIndex_(0), f32(1))]

    yield case(WHILE, [f32(1)], before, after, then=and_the_count, gives=[f32(30), i32(15), i32(4)])
    yield case(WHILE, [f32(11)], before, after, gives=[f32(22), i32(11)])

    def add_index(p, index, state):
        return [binary(p, "addition", state[0], index)]

    for bounds in (2, 11, 3), (5, 5, 1):
        total = np.int64(100 + sum(range(*bounds)))
        yield case(RANGE, *(np.array(n) for n in bounds), [np.array(100)], add_index, gives=total)
    yield case(REPEAT, i32([4]), [i32([0, 10])], add_index, gives=i32([6, 16]))

    def nested(p, i, state):
        def if_odd(p, j, state):
            is_odd = binary(p, "bitwiseAND", j, i32(1))
            return p(IF, is_odd, lambda p: add_index(p, i, state), lambda p: state)

        return p(REPEAT, i, state, if_odd)

    yield case(REPEAT, i32(5), [i32(0)], nested, gives=i32(13))

    def grow(p, index, state):
        """With ops that look at their operands' shapes."""
        pad = "padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:"
        x = p(pad, state[0], G.MPSGraphPaddingModeReflect, [0], [1], 0)
        x = p("tileGradientWithIncomingGradientTensor:sourceTensor:withMultiplier:", x, x, [1])
        last = p("sliceTensor:dimension:start:length:", x, 0, -1, 1)
        length = p("castTensor:toType:", p("shapeOfTensor:", x), code("float32"))
        return [p("concatTensors:dimension:", [x, last, length], 0)]

    grown = f32([1, 2, 3, 2, 2, 4, 2, 2, 7])
    yield case(REPEAT, i32(2), [X], grow, gives=grown, static=False)


def dependencies():
    def read(p):
        return [p("readVariable:", counter)]

    def inner(p):
        return p(DEPEND, [count(p, 10)], read)

    def earlier(p):
        p.kept["earlier"] = p.constant(X)
        return [count(p)]

    yield case(DEPEND, lambda p: [count(p), count(p, 2)], read, gives=i32(3))
    yield case(DEPEND, lambda p: [count(p)], inner, gives=i32(11))
    yield case(DEPEND, [], read, gives=i32(0))
    yield case(DEPEND, earlier, lambda p: [p("sortWithTensor:axisTensor:", -X, 0)], gives=-X[::-1])
    yield case(
        DEPEND,
        earlier,
        lambda p: [p.kept["earlier"]],
        then=lambda p, results: [*results, counter(p)],
        gives=[X, i32(0)],
    )


def calls():
    kind = G.MPSGraphShapedType.alloc().initWithShape_dataType_([3], code("float32"))

    def name(p):
        callee = Program()
        a, b = callee.fed(X), callee.fed(X)
        results = [binary(callee, "subtraction", a, b), binary(callee, "division", a, b)]
        build = callee.graph.compileWithDevice_feeds_targetTensors_targetOperations_compilationDescriptor_
        p.callables = {"both": build(None, {a: kind, b: kind}, results, None, None)}
        return "both"

    selector = "callSymbolName:inputTensors:outputTypes:"
    yield case(selector, name, [X * X, X], [kind, kind], gives=[X * X - X, X])

"""A user's program that calls every public name, command and flag of the first release.

It must go on running unchanged. Run it in a copy of the folder `v1`.
"""

import contextlib
import io
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import circuitc as cc
from circuitc.cli import main

ADD = "param n = 2\ninput a[n], b[n]\noutput total = bits(uint(a) + uint(b))\n"
LINEAR = "input real x[2]\nh = trainable(x)\noutput y = trainable(h)\n"
MEASURES = "inputs outputs gates depth width weights wires fan_in weight_bits"


def circuits():
    adder = cc.parse(ADD, params={"n": 3})
    assert isinstance(adder, cc.Circuit) and adder.inputs[0] == "a[0]" and len(adder.outputs) == 4
    assert adder.run({"a": 5}, b=[1, 1, 0]) == {"total": 8} and adder.trace(a=1, b=0)["a[0]"] == 1
    assert all(getattr(adder.stats(), name) > 0 for name in MEASURES.split())
    assert adder.to_networkx().nodes[0]["op"] == "bit"
    root = cc.sqrt(2)
    assert isinstance(root, cc.Radical) and root.sign() == 1 and root.squarefree and root.terms
    assert root.enclose(8)[0] < root and root.approximate(8) < 2
    real = cc.load("real.circ", None, top=None, boolean_inputs=False)
    cut = cc.run_truncated(real, {"t": [Fraction(1, 3), 0]}, precision=4, fraction_bits=None)
    assert cut.exact["y"] == Fraction(1, 3) > cut.outputs["y"] and cut.correct_bits
    simulator = cc.Simulator(adder, threads=1)
    assert simulator.run([[1, 0, 0, 1, 0, 0]], signals=["total[1]"]).tolist() == [[1]]
    assert simulator.run_packed(np.zeros((6, 1), np.uint64)).tolist() == [[0]] * 4


def building():
    build = cc.Builder()
    x, t = build.input("x", 3), build.input("t", real=True)
    most = build.label(sum(x) >= 2, "most")
    assert isinstance(most, cc.Signal)
    build.output("logic", [build.all(x), build.any(x), build.xor(x), build.not_(most)])
    build.output("digits", build.bits(build.uint(x) + 1, width=3))
    build.output("rest", build.table(sum(x), [5, 6, 7, 9]) + build.relu(t) + build.bit(x[0]))
    assert build.build().run(x=5, t=2) == {"logic": 2, "digits": 6, "rest": 10}
    build = cc.Builder()
    build.output("y", build.trainable([build.input("x", real=True)]))
    assert cc.train(build.build(), [0, 1], [1, 3]).circuit.run(x=2) == {"y": 5}


def compiling():
    adder = cc.parse(ADD)
    options = {"to": "relu", "literal": False, "layered": True, "minimal_weights": True}
    net = cc.compile(adder, **options, optimize="size", max_weight=8, check=False)
    report = cc.compile_report(adder, **options, optimize=None, max_weight=None, check=True)
    assert isinstance(report, cc.CompileReport) and report.circuit.run(a=3, b=3) == {"total": 6}
    assert (report.check, report.exhaustive) == ("exhaustive: all 16 inputs", True)
    assert (report.unproved_claims, report.gates_above_muroga) == ((), 0)
    assert cc.CompileReport(net, "none", False, (), ()).weights == ()
    assert report.weights[0] == cc.GateWeights(2, 1, 1, 0) and report.weights[0].muroga_bound == 1
    assert cc.threshold_weights([0, 0, 0, 1]) == ((1, 1), 2)
    (row,) = cc.compare([adder], literal=True, layered=False)
    assert row.result.gates == 3 * row.source.gates
    flags = {"by_position": True, "boolean_inputs": True, "boolean_outputs": False}
    with ThreadPoolExecutor(1) as pool:
        for method in ("exhaustive", "sat"):
            verdict = cc.verify(adder, net, **flags, time_limit=600, method=method, executor=pool)
            assert verdict and verdict.equivalent is True and verdict.method == method
    wrong = cc.verify(adder, cc.parse(ADD.replace("+ uint(b)", "+ uint(b) + 1")))
    assert wrong.equivalent is False and set(wrong.counterexample) == {"a", "b"}
    assert wrong.outputs[0]["total"] + 1 == wrong.outputs[1]["total"]
    assert cc.save(net, "net.onnx", layout="dense", dtype="float32", allow_rounding=False)
    cc.draw(net, "net.dot", values={"a": 1, "b": 2}, view="gates")
    if find_spec("torch"):
        module = cc.to_torch(cc.compile(adder), layout="dense", dtype=None, allow_rounding=False)
        assert module.notes and module.label_map and str(module.dtype) == "torch.float32"


def products():
    shallow = cc.product(constants=[(1, cc.sqrt(2)), (0, "-1/3")], bits=8, guard_bits=1)
    assert shallow.at([1, 1]).exact == -cc.sqrt(2) / 3 and shallow.at([1, 1]).correct_bits >= 7
    bound = cc.rank(cc.product(4, form=None, depth=None))
    assert bound.rank == 16 and bound.paths >= 16 and bound.least_widths(3).input_skips
    assert all(hasattr(shallow, name) for name in ("product_rank", "plot_bounds", "plot_precision"))


def training():
    shared = cc.load("architecture.circ")
    assert cc.blowup(shared).stats().gates == 2
    rows = [[0], [1], [2]], [[0, 1], [0, 1], [1, 0]]
    fit = cc.train(shared, *rows, blow_up=True, time_limit=600, untangling=None, executor=None)
    assert isinstance(fit, cc.Fit) and fit.optimal and fit.loss == fit.lower_bound == 0
    assert fit.blown_up and not fit.stopped and fit.blocks is None and fit.circuit
    fit.plot("fit.svg")
    found = cc.untangle(cc.parse(LINEAR), method="search", time_limit=600)
    assert found.found and found.blocks


def errors():
    for kind, fails in {
        cc.SourceError: lambda: cc.parse("output y = z"),
        cc.InputError: lambda: cc.parse(ADD).run(a=1),
        cc.ClaimError: lambda: cc.parse("input a, b\noutput y = bit(a + b)").run(a=1, b=1),
        cc.UnsupportedError: lambda: cc.compile(cc.parse("input real t\noutput y = t >= 0")),
    }.items():
        with pytest.raises(kind) as caught:
            fails()
        assert isinstance(caught.value, cc.CircuitError) and caught.value.message
        assert hasattr(caught.value, "place") and hasattr(caught.value, "hint")
    with cc.limits(nodes=3), pytest.raises(cc.LimitError):
        cc.parse(ADD)
    warnings.simplefilter("default", cc.CircuitWarning)


# Each command line, with the keys that its JSON has at least.
COMMANDS = {
    "stats add.circ -D n=3 --limit nodes=999": MEASURES,
    "compile add.circ --to threshold --minimal-weights --optimize depth --max-weight 4": "source",
    "compile add.circ --literal --layered --no-check -o net.json": "result check exhaustive",
    "compile add.circ -o n.onnx --layout sparse --dtype float64 --allow-rounding": "notes",
    "compile add.circ --boolean-inputs": "gates_above_muroga largest_weights unproved_claims",
    "convert add.circ -o add.blif": "",
    "run add.circ a=1 b=0x2 --hex --trace": "outputs",
    "run real.circ t=1/3,2 --precision 5": "outputs exact correct_bits",
    "run real.circ t=1/3,2 --fraction-bits 5": "outputs exact correct_bits",
    "run add.circ --all": "rows",
    "run add.circ --inputs cases.csv -o out.csv": "",
    "compare add.circ --sweep n=1,2 --literal --layered --plot sweep.svg": "rows",
    "verify add.circ net.json --by-position --boolean-outputs --method sat --time-limit 600": (
        "equivalent method counterexample"
    ),
    "draw add.circ a=1 b=2 -o add.dot --view gates": "",
    "product -n 3 --bits 4 --guard-bits 1 -o product.json": "",
    "rank add.circ": "rank",
    "train architecture.circ data.csv --blow-up --time-limit 600 -o fit.json": (
        "loss lower_bound optimal"
    ),
    "blowup architecture.circ -o big.circ": "",
    "untangle linear.circ --method sat --time-limit 600": "found blocks",
}


def commands():
    Path("add.circ").write_text(ADD)
    Path("linear.circ").write_text(LINEAR)
    Path("cases.csv").write_text("a,b\n1,2\n")
    Path("data.csv").write_text("x,rise,fall\n0,0,1\n1,0,1\n2,1,0\n")
    for line, keys in COMMANDS.items():
        with contextlib.redirect_stdout(io.StringIO()) as out, pytest.raises(SystemExit) as stop:
            main(line.split() + ["--json"] * bool(keys))
        assert not stop.value.code, line
        assert not keys or set(keys.split()) <= set(json.loads(out.getvalue())), line


PARTS = circuits, building, compiling, products, training, errors, commands

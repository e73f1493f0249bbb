"""Constant selects through hierarchical names and in constant expressions."""

import pytest
from helpers import require_program

import circuitc

HIERARCHICAL = """module m(input [2:0] a, output y);
  genvar i;
  generate for (i = 0; i < 2; i = i + 1) begin : g
    wire t [0:2];
    assign t[0] = a[0], t[1] = a[1], t[2] = a[2] ^ (i == 1);
  end endgenerate
  assign y = g[1].t[INDEX];
endmodule
"""
GENERATE_CONDITION = """module m(input [2:0] a, output y);
  localparam [2:0] P = 3'b100;
  generate if (P[INDEX]) assign y = ~a[2]; else assign y = 0; endgenerate
endmodule
"""


@pytest.mark.parametrize("source", [HIERARCHICAL, GENERATE_CONDITION], ids=["path", "generate"])
def test_select_is_read_in_range_and_rejected_outside(source, tmp_path):
    require_program("yosys")
    path = tmp_path / "m.v"
    path.write_text(source.replace("INDEX", "2"))
    circuit = circuitc.load(path)
    assert [circuit.run(a=a)["y"] for a in range(8)] == [1, 1, 1, 1, 0, 0, 0, 0]
    path.write_text(source.replace("INDEX", "3"))
    with pytest.raises(circuitc.SourceError, match="range"):
        circuitc.load(path)


MODULE = """package constants; localparam [3:0] R = 13; localparam S = R[4]; endpackage
module m #(parameter [3:0] P = 13, parameter N = {index}) (input [2:0] a, output [3:0] y);
  {body}
endmodule
"""
FUNCTION = "function [3:0] f(input [2:0] i); f = P[i] + 1; endfunction"
# Each body gives y = a if N is 3. If N is 4, it needs the value of an out-of-range select.
CONSTANT_CONTEXTS = {
    "declared range": "wire [P[N] + 1:0] w = a; assign y = w;",
    "ascending parameter": "localparam [0:3] A = 1; wire [A[N] + 1:0] w = a; assign y = w;",
    "part-select": "assign y = a[2 * P[N]:0];",
    "indexed part-select of the parameter": "assign y = a[P[N -: 2] - 1:0];",
    "array size": "wire [2:0] t [P[N] + 1]; assign t[0] = a; assign y = t[0];",
    "generate if": "if (P[N]) assign y = a; else assign y = 0;",
    "else if": "if (N == 0) assign y = 1; else if (!P[N]) assign y = 0; else assign y = a;",
    "generate for": "for (genvar k = 0; k < 4 * P[N]; k++) begin : g assign y[k] = a >> k; end",
    "generate case": "case (P[N]) 1: assign y = a; default: assign y = 0; endcase",
    "derived parameter": "localparam Q = P[N], W = Q + 1; wire [W:0] w = a; assign y = w;",
    "parameter as an index": "localparam Q = P[P[N] + 1]; assign y = Q ? a : 0;",
    "parameter range": "localparam [P[N] + 1:0] M = 7; assign y = a & M;",
    "clog2": "localparam W = $clog2(4 * P[N]); assign y = a[W:0];",
    "replication": "localparam [2:0] M = {1'b1, {2 * P[N]{1'b1}}}; assign y = a & M;",
    "function in a range": f"{FUNCTION} wire [f(N):0] w = a; assign y = w;",
    "function in a condition": f"{FUNCTION} if (f(N) == 2) assign y = a; else assign y = 0;",
    "function in a constant and in logic": (
        "function [3:0] f(input [2:0] v); f = v & {3{P[N]}}; endfunction"
        " localparam L = f(0); assign y = f(a);"
    ),
    "function with a variable index": (
        f"{FUNCTION} localparam L = f(3); assign y = a + f(a[0] ? N : 3) - L;"
    ),
    "package": "wire [constants::R[N] + 1:0] w = a; assign y = w;",
    "package parameter": "wire [N == 3 ? 2 : constants::S:0] w = a; assign y = w;",
}


@pytest.mark.parametrize("name", CONSTANT_CONTEXTS)
def test_computed_select_in_a_constant_expression(name, tmp_path):
    require_program("yosys")
    path = tmp_path / "m.sv"
    path.write_text(MODULE.format(index=3, body=CONSTANT_CONTEXTS[name]))
    circuit = circuitc.load(path)
    assert [circuit.run(a=a)["y"] for a in range(8)] == list(range(8))
    path.write_text(MODULE.format(index=4, body=CONSTANT_CONTEXTS[name]))
    with pytest.raises(circuitc.SourceError, match=r"range|past the end|constant") as error:
        circuitc.load(path)
    assert error.value.place.line == 3


@pytest.mark.parametrize("condition", ["k > 0 && P[k - 1]", "k == 0 ? 0 : P[k - 1]", "g(k)"])
def test_masked_select_in_a_generate_condition_is_read(condition, tmp_path):
    require_program("yosys")
    body = f"""function g(input integer i); g = i > 0 && P[i - 1]; endfunction
      for (genvar k = 0; k < 4; k++) begin : b
        if ({condition}) assign y[k] = a[0]; else assign y[k] = 0;
      end"""
    path = tmp_path / "m.sv"
    path.write_text(MODULE.format(index=0, body=body))
    assert circuitc.load(path).run(a=1) == {"y": 0b1010}

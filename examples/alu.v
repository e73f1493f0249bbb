// An 8-bit arithmetic and logic unit. Reading Verilog needs Yosys.
//
//   circuitc compile examples/alu.v -o alu.json
//   circuitc run alu.json op=0 a=200 b=100
module alu (
    input      [2:0] op,
    input      [7:0] a,
    input      [7:0] b,
    output reg [7:0] y,
    output reg       carry,  // of an addition, or the borrow of a subtraction
    output           zero
);
  always @* begin
    carry = 0;
    case (op)
      0: {carry, y} = a + b;
      1: {carry, y} = a - b;
      2: y = a & b;
      3: y = a | b;
      4: y = a ^ b;
      5: y = a << b[2:0];
      6: y = a >> b[2:0];
      7: y = a < b;
    endcase
  end

  assign zero = y == 0;
endmodule

// circuitc: input "carry_in" is "carry in"
// circuitc: input "wire_" is "wire"
// circuitc: input "gr__e" is "gr\u00f6\u00dfe"
// circuitc: output "x_out" is "x"
// circuitc: output "sum__out" is "sum, out"
module circuit (
    carry_in,
    x,
    wire_,
    \$a#1 ,
    gr__e,
    x_out,
    sum__out
);
  input carry_in;
  input x;
  input wire_;
  input \$a#1 ;
  input gr__e;
  output x_out;
  output sum__out;
  wire n0;
  wire n1;
  wire n2;
  wire n3;
  wire n4;
  wire n5;
  wire n6;
  assign n0 = carry_in & x;
  assign n1 = wire_ & \$a#1 ;
  assign n2 = ~wire_ & ~\$a#1 ;
  assign n3 = ~n1 & ~n2;
  assign n4 = gr__e & n3;
  assign n5 = ~gr__e & ~n3;
  assign n6 = ~n4 & ~n5;
  assign x_out = n0;
  assign sum__out = n6;
endmodule

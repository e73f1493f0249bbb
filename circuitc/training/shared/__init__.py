"""Training networks in which a neuron has several successors, to a proved gap."""

"""What `fewbench check` tries on a method."""

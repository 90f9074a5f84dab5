"""What `fewbench check` tries. A check takes a `Trial`, and says what held, or raises."""

"""AcceleratorPacking, with its table of demand and its measure of stranded accelerators."""

"""The published identity benchmarks: FIUBench, MLLMU-Bench and CLEAR."""

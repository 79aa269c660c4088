"""The workloads on other engines, each written as its own documentation teaches, behind one small front."""

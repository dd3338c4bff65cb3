// Frontend's JSON is known by its suffix, or on standard input by its first brace.

// RUN: grep -v '^//' %s > %t.json
// RUN: cudnn-opt %t.json | filecheck %s
// RUN: cudnn-opt < %t.json | cudnn-opt | filecheck %s
// CHECK: cudnn.matmul

// RUN: sed 's/"B": 2/"B": 7/' %t.json | %exits 1 cudnn-opt | filecheck %s --check-prefix DANGLING
// DANGLING: error: invalid: <stdin>: node 'mm': inputs: 'B' is 7, which 'tensors' lacks

// RUN: sed 's/"B": 2/"B": null/' %t.json | %exits 1 cudnn-opt | filecheck %s --check-prefix PORT
// PORT: error: invalid: <stdin>: {{.*}}mm{{.*}}B

// RUN: head -n 6 %t.json | %exits 1 cudnn-opt | filecheck %s --check-prefix CUT
// CUT: error: invalid: <stdin>: is cut short or is not JSON, in nodes
{"json_version": "2.0", "context": {"io_data_type": "HALF", "compute_data_type": "FLOAT"},
 "nodes": [{"tag": "MATMUL", "name": "mm", "inputs": {"A": 1, "B": 2}, "outputs": {"C": 3}}
 ],
 "tensors": [
  {"uid": 1, "name": "a", "data_type": null, "dim": [1, 4, 8], "stride": [32, 8, 1], "is_virtual": false},
  {"uid": 2, "name": "b", "data_type": null, "dim": [1, 8, 16], "stride": [128, 16, 1], "is_virtual": false},
  {"uid": 3, "name": "c", "data_type": null, "dim": [], "stride": [], "is_virtual": false}]}

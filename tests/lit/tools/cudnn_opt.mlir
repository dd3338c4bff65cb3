// The exit status is 0, or 1 for bad input, or 2 for a bad command line.

// RUN: %exits 0 cudnn-opt --help | filecheck %s --check-prefix HELP
// HELP: simplify
// HELP: compile{target

// RUN: cudnn-opt --print-debuginfo < %s | filecheck %s --check-prefix STDIN
// STDIN: cudnn.return(%x) loc("<stdin>":

// RUN: %exits 1 cudnn-opt %t.missing | filecheck %s --check-prefix MISSING
// MISSING: error: {{.*}}No such file

// RUN: %exits 1 cudnn-opt %s -o %t.missing/out.mlir | filecheck %s --check-prefix MISSING

// RUN: rm -f %t.out
// RUN: %exits 1 cudnn-opt %s -p plan-memory -o %t.out
// RUN: not test -e %t.out

// RUN: printf '\377' > %t.binary
// RUN: %exits 1 cudnn-opt %t.binary | filecheck %s --check-prefix BINARY
// BINARY: error: invalid: {{.*}}is not UTF-8 text

// RUN: printf 'cudnn.size() {x = %%01000d' 0 | tr 0 '[' > %t.deep
// RUN: %exits 1 cudnn-opt %t.deep | filecheck %s --check-prefix DEEP
// DEEP: error: invalid: {{.*}}nested too deeply

// RUN: printf 'cudnn.size() {x = %%09000d}' 0 | tr 0 9 > %t.long
// RUN: %exits 1 cudnn-opt %t.long | filecheck %s --check-prefix LONG
// LONG: error: invalid: {{.*}}.long:1: cannot be parsed

// RUN: %exits 2 cudnn-opt %s --fast | filecheck %s --check-prefix FLAG
// FLAG: unrecognized arguments: --fast

// RUN: %exits 2 cudnn-opt %s -p fuse | filecheck %s --check-prefix PASS
// PASS: fuse{{.*}}the passes are verify,

// RUN: %exits 2 cudnn-opt %s -p 'compile{speed=1}' | filecheck %s --check-prefix OPTION
// OPTION: error: argument -p/--passes: {{.*}}speed

// RUN: %exits 2 cudnn-opt %s -p 'compile{strict=yes}' | filecheck %s --check-prefix VALUE
// VALUE: error: argument -p/--passes: {{.*}}yes

// RUN: %exits 2 cudnn-opt %s -p 'compile{' | filecheck %s --check-prefix SYNTAX
// SYNTAX: error: argument -p/--passes: Error parsing

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  cudnn.return(%x)
}

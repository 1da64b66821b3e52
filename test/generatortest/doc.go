// Package generatortest checks the table of system calls against the kernel. A seeded program,
// testdata/generator.c, makes calls with odd arguments in a sandbox. It is recorded with --paranoid, and
// the recording must be whole and pass backstep verify.
//
// A seed fixes the calls, though not the timing of signals and threads. With GENERATOR_TRACE set, the
// program lists them.
package generatortest

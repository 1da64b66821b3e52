// Package transparencytest checks that a program behaves under backstep as it does alone. Each
// testdata/NAME.c is run natively and in every mode, in an empty directory. Its output, its exit
// status and the files that it leaves must be the same, and a recording must pass `backstep verify`.
//
// A program prints only what is the same in every native run, and includes harness/harness.h.
// A new file needs no entry anywhere. These lines in it change how it is run:
//
//	// flags: -fsanitize=address   for the compiler
//	// variants: plain thread      only these variants; the default is plain, thread and ignored
//	// modes: record trace         only these modes
//	// i386: yes                   also as a 32-bit program, which is not recorded
//	// namespaces: yes             as an unprivileged user who is root in private namespaces; not with attach_now
//	// status: 139                 its exit status, or 128 plus its signal; the default is 0
//
// The variants are made by harness/harness.c, before main:
//
//	plain    nothing is added
//	thread   a second thread wakes every millisecond
//	ignored  SIGWINCH, which the program ignores, keeps coming
//	handled  SIGURG keeps coming too, and is handled, so the program must expect EINTR
//
// They can be joined, as in thread+handled. With -separately, each part is also run by itself.
//
// A program that calls attach_now is also run in the modes that attach to it there.
//
// If BACKSTEP_TEST_PARANOID is set, each is also recorded with --paranoid, and its live history is gone back over.
//
// CPython's suites are compared too, test by test, if BACKSTEP_TEST_CPYTHON is set.
package transparencytest

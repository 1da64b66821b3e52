//go:build amd64

package full_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/test/testenv"
)

// warmUp has hot.c's loop go on until it has traces, which are what borrows gs, and stops after it.
func (s *session) warmUp() {
	s.T.Helper()
	s.Must(s.WriteMemory(s.symbol("warming").Start, []byte{1}))
	for seen := 0; seen < 3; {
		s.runFor(30 * time.Millisecond)
		host, err := s.PID().Registers()
		s.Must(err)
		if host.GsBase != 0 {
			seen++
		}
		s.Require(s.regs(s.PID()).GsBase == 0, "the program is shown with a base in gs")
	}
	s.Must(s.WriteMemory(s.symbol("warming").Start, []byte{0}))
	s.runTo("mark")
}

// relocateSymbols follows the launch of a program that may be position-independent.
func (s *session) relocateSymbols() {
	const entryPoint = 9
	auxv, err := procfs.Auxv(s.PID(), false)
	s.Must(err)
	bias := arch.Addr(auxv[entryPoint]) - s.symbol("_start").Start
	for name, r := range s.symbols {
		s.symbols[name] = arch.Span(r.Start+bias, r.Len())
	}
}

func TestTracesKeepTheProgramAndItsPastTrue(t *testing.T) {
	if !cpu.X86.HasBMI2 {
		t.Skip("traces need BMI2")
	}
	for name, flags := range map[string][]string{"low": {"-no-pie", "-fno-pie"}, "high": {"-pie", "-fpie"}} {
		t.Run(name, func(t *testing.T) {
			program := testenv.Compile(t, "testdata/hot.c", append(flags, "-O2")...)
			withSession(t, func(s *session) {
				s.launch(program)
				s.relocateSymbols()
				s.runTo("main")
				for range 5 {
					s.warmUp()
					s.step(s.Current())
				}
				s.runToEnd()
				s.replayAll()
				s.finish()
				s.Require(len(s.notices) == 0 && s.printed() == nativeOutput(t, program), "it printed %q; notices: %q", s.printed(), s.notices)
			})
		})
	}
}

func TestTraceFollowsAJumpTableInAFileThatChanges(t *testing.T) {
	program := testenv.Compile(t, "testdata/filed_table.c", "-O2", "-no-pie", "-fno-pie")
	table := filepath.Join(t.TempDir(), "table")
	withSession(t, func(s *session) {
		s.launch(program, table)
		var labels []byte
		for len(labels) == 0 {
			s.runFor(30 * time.Millisecond)
			labels, _ = os.ReadFile(table) // it may not be there yet
		}
		changed := make(chan error, 1)
		time.AfterFunc(500*time.Millisecond, func() { // while it runs, since a stop would show the change
			file, err := os.OpenFile(table, os.O_WRONLY, 0)
			if err == nil {
				_, err = file.Write(labels[len(labels)/2:])
				err = errors.Join(err, file.Close())
			}
			changed <- err
		})
		s.finish()
		s.Must(<-changed)
		s.Require(s.printed() == "0\n", "it went by the old table %q times", s.printed())
	})
}

func TestTracesEndWithTheirLibraryAndTheirProgram(t *testing.T) {
	if !cpu.X86.HasBMI2 {
		t.Skip("traces need BMI2")
	}
	argv := []string{testenv.Compile(t, "testdata/hot_plugins.c", "-O2", "-no-pie", "-fno-pie")}
	for _, seed := range []string{"-DSEED=3", "-DSEED=6", "-DSEED=11"} {
		argv = append(argv, testenv.Compile(t, "testdata/hot_plugin.c", "-O2", "-shared", "-fPIC", seed))
	}
	withSession(t, func(s *session) {
		s.launch(argv...)
		s.runTo("main")
		var marks []snapshot
		for range 2 {
			s.warmUp()
			marks = append(marks, s.snapshot())
			s.step(s.Current())
		}
		s.Must(s.GoTo(s.Extent().Begin))
		for _, shot := range marks {
			s.runTo("mark")
			s.same(shot)
			s.step(s.Current())
		}
		s.Must(s.GoTo(s.Extent().Present))
		s.warmUp()
		s.expect(s.run(), inferior.Execed)
		s.finish()
		s.Require(len(s.notices) == 0 && s.printed() == nativeOutput(t, argv...), "it printed %q; notices: %q", s.printed(), s.notices)
	})
}

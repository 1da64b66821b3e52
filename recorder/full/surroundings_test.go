//go:build amd64

package full_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/test/testenv"
)

func (s *session) runUntilForked() {
	for len(s.clones()) == 0 {
		s.runTo("mark")
		s.stepAlone(s.Current())
	}
}

func TestAnUnmappedFileIsLetGoAndStillReplays(t *testing.T) {
	path := dataFile(t)
	scenario(t, "unmapped", func(s *session) {
		s.runUntilForked()
		s.Must(s.WriteMemory(s.symbol("seen").Start, []byte{1}))
		s.runTo("done")
		for _, clone := range s.clones() {
			s.Require(!strings.Contains(procText(clone, "maps"), path), "checkpoint %d maps the file", clone)
		}
		s.runBackTo("mark")
		s.Require(s.variable("seen") == 'o' && s.mappedByte(1) == 'o' && s.mappedByte(4096) == 'w', "the past has gone with the file")
		s.replayAll()
	}, path)
}

func (s *session) requireDisguised() {
	for _, clone := range s.clones() {
		s.Require(procText(clone, "cmdline") == "", "checkpoint %d has a command line", clone)
		exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", clone))
		s.Require(strings.Contains(exe, "backstep-past"), "checkpoint %d runs %s (%v)", clone, exe, err)
	}
}

func needDisguises(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can always change a process's executable")
	}
}

func TestACheckpointDoesNotPassForTheProgram(t *testing.T) {
	needDisguises(t)
	scenario(t, "unmapped", func(s *session) {
		s.runUntilForked()
		s.requireDisguised()
	}, dataFile(t))
}

func TestACheckpointDoesNotPassForALargeProgram(t *testing.T) {
	needDisguises(t)
	program := testenv.Compile(t, "testdata/large_data.c", "-no-pie")
	for _, test := range []struct {
		name     string
		uncopied bool
		args     []string
	}{
		{"copied", false, nil},
		{"copied, watching opens", false, []string{"opens"}},
		{"too large to copy", true, nil},
		{"too large to copy, watching opens", true, []string{"opens"}},
		{"too large to copy, watching changes", true, []string{"changes"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			withSession(t, func(s *session) {
				if test.uncopied {
					s.config.History = 44 << 20
				}
				s.launch(append([]string{program}, test.args...)...)
				s.runUntilForked()
				s.requireDisguised()
				for _, clone := range s.clones() { // what it does not map, each move has to copy
					m, err := procfs.MappingAt(clone, s.symbol("data").End-1)
					mapsData := err == nil && m.Inode != 0
					s.Require(mapsData != slices.Contains(test.args, "opens"), "checkpoint %d has %+v for the data (%v)", clone, m, err)
				}
				s.runTo("mark")
				sum, data := s.variable("sum"), s.read(s.symbol("data"))
				s.stepAlone(s.Current())
				s.Must(s.WriteMemory(s.symbol("enough").Start, []byte{1}))
				s.runToEnd()
				s.runBackTo("mark")
				s.Require(s.variable("sum") == sum && bytes.Equal(s.read(s.symbol("data")), data), "the executable's data differs in the past")
				s.replayAll()
			})
		})
	}
}

//go:build amd64

package full_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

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

func TestACheckpointDoesNotPassForTheProgram(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can always change a process's executable")
	}
	scenario(t, "unmapped", func(s *session) {
		s.runUntilForked()
		for _, clone := range s.clones() {
			s.Require(procText(clone, "cmdline") == "", "checkpoint %d has a command line", clone)
			exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", clone))
			s.Require(strings.Contains(exe, "backstep-past"), "checkpoint %d runs %s (%v)", clone, exe, err)
		}
	}, dataFile(t))
}

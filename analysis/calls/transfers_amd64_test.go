package calls

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/test/testenv"
)

// note is one of the test program's, where it has been read to.
type note struct {
	read     recorder.Moment
	at, from arch.Addr
	sender   ptrace.TID
}

// notesRead returns the first and the last of each buffer.
func notesRead(t *testing.T, all []History) (notes []note) {
	for _, h := range all {
		testenv.Must(t, h.events(t.Context(), 0, func(e *recorder.Event) bool {
			for _, output := range e.Outputs {
				for _, at := range []int{bytes.Index(output.Data, []byte("NOTE")), bytes.LastIndex(output.Data, []byte("NOTE"))} {
					if at >= 0 && at+16 <= len(output.Data) {
						sender := ptrace.TID(binary.LittleEndian.Uint32(output.Data[at+4:]))
						notes = append(notes, note{h.moment(e.Position), output.Addr + arch.Addr(at), arch.Addr(word(output.Data, at+8)), sender})
					}
				}
			}
			return true
		}))
	}
	return notes
}

func TestSender(t *testing.T) {
	program := testenv.Compile(t, "testdata/transfers.c", "-static", "-pthread", "-w")
	for _, way := range []string{"writers", "readers", "large", "vectors", "packets", "tcp", "unix", "closed", "udp", "fifo", "file", "forged"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			dir, children := t.TempDir(), "--children=all"
			if way == "forged" {
				children = "--children=none"
			}
			path := filepath.Join(dir, "run.rec")
			testenv.Start(t, testenv.Backstep(t), "record", children, "-o", path, "--", program, way, dir).ExpectExit(0)
			recording, err := parts.OpenAll(parts.Source{Path: path}, io.Discard)
			testenv.Must(t, err)
			defer recording.Close()
			all := OfRecording(recording)
			transfers, notes := NewTransfers(all), notesRead(t, all)
			if len(notes) == 0 {
				t.Fatal("no note was read")
			}
			for _, n := range notes {
				const into = 5
				got, err := transfers.Sender(t.Context(), n.read, n.at+into)
				switch {
				case way == "file" || way == "forged":
					if err == nil || errors.Is(err, ErrOutside) != (way == "file") {
						t.Fatalf("got %+v, %v", got, err)
					}
				case err != nil || got.TID != n.sender || got.Addr != n.from+into || got.Len < 16-into:
					t.Fatalf("for %+v, got %+v, %v", n, got, err)
				}
			}
		})
	}
}

//go:build amd64

package full

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
	"github.com/backstep-dev/backstep/trace/kernel"
)

const (
	keptRecording = "../../cmd/backstep/record/testdata/format-1.rec"
	keptFormat2   = "../../cmd/backstep/record/testdata/format-2.rec"
)

func openSections(version uint32, sections []recfiletest.Section) (*recfile.Reader, *Recording, error) {
	file, err := recfile.Open(bytes.NewReader(recfiletest.Join(version, sections...)), nil)
	if err != nil {
		return nil, nil, err
	}
	recording, err := OpenRecording(file, MinHistory)
	return file, recording, err
}

func TestReplayCannotReachOutside(t *testing.T) {
	_, recording, err := openSections(1, recfiletest.Split(t, keptRecording))
	testenv.Must(t, err)
	run, err := recording.Load(0, func(int64) {})
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "made")
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		p, err := run.Replay(d.Tracer, Config{})
		d.Must(err)
		defer func() { d.Must(p.Kill()) }()
		d.Must(p.GoTo(p.Extent().Present))
		r := p.past.Machine()
		pids := []ptrace.TID{r.Task.TID}
		for _, c := range p.navigator.source.History().Checkpoints {
			pids = append(pids, c.Clone.TID)
		}
		for _, pid := range pids {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
			d.Require(strings.Contains(string(status), "NoNewPrivs:\t1\nSeccomp:\t2\n") && err == nil && len(open) == 0, "descriptors %v, %v\n%s", open, err, status)
		}
		text, own := uint64(r.Guest.Regs.SP())-4096, uint64(r.Task.TID)
		d.Must(r.Memory.Write(arch.Addr(text), []byte(path+"\x00")))
		const x32 = 1 << 30
		for name, request := range map[string]codecache.Request{
			"creat":            cpu.Request(unix.SYS_CREAT, text, 0o600),
			"creat by x32":     cpu.Request(x32|unix.SYS_CREAT, text, 0o600),
			"mkdir":            cpu.Request(unix.SYS_MKDIR, text, 0o700),
			"execve":           cpu.Request(unix.SYS_EXECVE, text),
			"socket":           cpu.Request(unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_STREAM),
			"write":            cpu.Request(unix.SYS_WRITE, 1, text, 1),
			"kill":             cpu.Request(unix.SYS_KILL, own, 0),
			"process_vm_readv": cpu.Request(unix.SYS_PROCESS_VM_READV, own),
			"io_uring_setup":   cpu.Request(unix.SYS_IO_URING_SETUP),
			"mmap of a file":   cpu.Request(unix.SYS_MMAP, 0, 4096, unix.PROT_READ, unix.MAP_SHARED, 0),
			"another clone":    cpu.Request(unix.SYS_CLONE, unix.CLONE_PARENT|unix.CLONE_THREAD),
			"other advice":     cpu.Request(unix.SYS_MADVISE, 0, 0, unix.MADV_REMOVE),
		} {
			requests := []codecache.Request{request}
			_, err := r.Task.Inject(r.Cache, requests)
			d.Require(err == nil && int64(requests[0].Result) == -int64(unix.ENOSYS), "%s gave %d, %v", name, requests[0].Result, err)
		}
	})
	if _, err := os.Stat(path); err == nil {
		t.Error("the replay made a file")
	}
}

// flakyReader fails while it is told to.
type flakyReader struct {
	io.ReaderAt
	failing bool
}

func (r *flakyReader) ReadAt(buffer []byte, offset int64) (int, error) {
	if r.failing {
		return 0, unix.EIO
	}
	return r.ReaderAt.ReadAt(buffer, offset)
}

func TestUnreadableLogLeavesTheUserInPlace(t *testing.T) {
	in := &flakyReader{ReaderAt: bytes.NewReader(recfiletest.Join(1, recfiletest.Split(t, keptRecording)...))}
	file, err := recfile.Open(in, nil)
	testenv.Must(t, err)
	recording, err := OpenRecording(file, MinHistory)
	testenv.Must(t, err)
	run, err := recording.Load(0, func(int64) {})
	testenv.Must(t, err)
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		p, err := run.Replay(d.Tracer, Config{})
		d.Must(err)
		defer func() { d.Must(p.Kill()) }()
		extent := p.Extent()
		in.failing = true
		err = p.GoTo(extent.Present)
		d.Require(errors.Is(err, unix.EIO) && p.Position() == extent.Begin, "going to the end gave %v, at %v", err, p.Position())
		d.Continue(p, nil)
		stop, _ := d.Await(p, time.Time{})
		d.Require(stop.Reason == inferior.HistoryEnd && strings.Contains(stop.Message, unix.EIO.Error()) && p.Position() == extent.Begin,
			"continuing gave %+v, at %v", stop, p.Position())
		in.failing = false
		d.Must(p.GoTo(extent.Present))
		d.Require(p.Position() == extent.Present, "the end is %v, not %v", extent.Present, p.Position())
	})
}

func TestMissingProcessorFeaturesAreRefused(t *testing.T) {
	if !slices.Contains(amd64.ThisProcessor().Features, "sse4_2") {
		t.Skip("this processor has no feature that another could lack")
	}
	dynamic, plain := filepath.Join(t.TempDir(), "true.rec"), amd64.Processor{Features: []string{"pni"}}
	testenv.Start(t, testenv.Backstep(t), "record", "-o", dynamic, "--", "true").ExpectExit(0)
	for path, refused := range map[string]bool{dynamic: true, keptRecording: false} {
		contents, err := os.ReadFile(path)
		testenv.Must(t, err)
		file, err := recfile.Open(bytes.NewReader(contents), nil)
		testenv.Must(t, err)
		recording, err := OpenRecording(file, MinHistory)
		testenv.Must(t, err)
		_, err = replay.LoadPart(recording.file, 0, plain, func(int64) {})
		if (err != nil) != refused || refused && !regexp.MustCompile("needs CPU features.*sse4_2").MatchString(err.Error()) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// FuzzRecordingSections replaces one section of a recording, and reads all that a replay would.
func FuzzRecordingSections(f *testing.F) {
	originals := [][]recfiletest.Section{recfiletest.Split(f, keptRecording), recfiletest.Split(f, keptFormat2)}
	for format, original := range originals {
		for i, s := range original {
			f.Add(uint8(format), uint8(i), uint8(s.Kind), uint32(s.Stream), s.Data)
		}
	}
	f.Fuzz(func(t *testing.T, format, place, kind uint8, stream uint32, data []byte) {
		format %= uint8(len(originals))
		sections := slices.Clone(originals[format])
		sections[int(place)%len(sections)] = recfiletest.Section{Kind: recfile.Kind(kind), Stream: recfile.Stream(stream), Data: data}
		file, recording, err := openSections(uint32(format)+1, sections)
		if err != nil {
			return
		}
		for n, part := range recording.Parts() {
			_, _ = kernel.StoredEntries(file, part.PID)
			if loaded, err := replay.LoadPart(recording.file, n, thisProcessor, func(int64) {}); err == nil {
				readAll(t, loaded)
			}
		}
	})
}

var thisProcessor = amd64.ThisProcessor()

func readAll(t *testing.T, run *replay.Part) {
	for _, state := range run.Vectors {
		run.AdoptXState(state)
	}
	const mostRead = 64 << 20 // a few bytes can stand for gigabytes of zeros
	for cursor := eventlog.Cursor(0); cursor < run.LogSize && run.LogSize < mostRead; {
		records, err := run.Records(cursor)
		testenv.Must(t, err) // Load has checked them
		for record := range eventlog.All(records) {
			for effect := range record.Effects() {
				if effect.Tag == eventlog.ExtraRegisters {
					run.AdoptXState(effect.Data)
				}
			}
		}
		cursor = cursor.After(records)
	}
	for _, file := range run.Files {
		_, _ = file.ReadAt(make([]byte, 64), file.Size-32)
	}
	_ = run.Pages(func(arch.Addr, []byte) error { return nil })
	(&Run{part: run}).NewClock().At(run.End.Tick)
}

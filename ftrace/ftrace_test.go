package ftrace

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/test/testenv"
)

var must = testenv.Must

func openFS(t *testing.T) *FS {
	fs, err := Open()
	testenv.Need(t, err)
	t.Cleanup(fs.Close)
	return fs
}

// collect traces body, on this thread and in its children.
func collect(t *testing.T, ringKiB int, events []string, body func()) *Instance {
	in, err := openFS(t).NewInstance(ringKiB)
	testenv.Need(t, err)
	t.Cleanup(func() { must(t, in.Close()) })
	for _, event := range events {
		must(t, in.Enable(event, ""))
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(t, in.Start([]int{unix.Gettid()}))
	body()
	must(t, in.dir.set("tracing_on", "0"))
	return in
}

func readAll(t *testing.T, in *Instance) (records []Record) {
	for before := -1; before != len(records); {
		before = len(records)
		_, err := in.Read(func(r Record) { records = append(records, r) })
		must(t, err)
	}
	return records
}

func TestRecordsEqualTheKernelsText(t *testing.T) {
	events := []string{
		"sched:sched_switch", "sched:sched_waking", "sched:sched_process_exec", "sched:sched_process_fork",
		"raw_syscalls:sys_enter", "raw_syscalls:sys_exit", "signal:signal_generate", "exceptions:page_fault_user",
		"kmem:kmalloc", "task:task_newtask",
	}
	in := collect(t, 4096, events, func() { must(t, exec.Command("sh", "-c", "ls / | cat; sleep 0.15").Run()) })
	must(t, in.dir.set("options/hash-ptr", "0"))
	kernelText, err := in.dir.read("trace")
	must(t, err)

	line := regexp.MustCompile(`(?m)-(\d+) +\[(\d+)\] \S+ +(\d+\.\d+): (\w+: .*?) *$`)
	var want, got []string
	for _, parts := range line.FindAllStringSubmatch(kernelText, -1) {
		cpu, _ := strconv.Atoi(parts[2])
		want = append(want, fmt.Sprint(parts[3], " ", parts[1], " ", cpu, " ", parts[4]))
	}
	for _, r := range readAll(t, in) {
		text, ok := r.Text()
		if !ok {
			t.Fatalf("cannot print %s", r.Format.Name)
		}
		micros := (r.Time + 500) / 1000
		_, name, _ := strings.Cut(r.Format.Name, ":")
		got = append(got, fmt.Sprintf("%d.%06d %d %d %s: %s", micros/1e6, micros%1e6, r.TID(), r.CPU, name, text))
	}
	if len(got) != len(want) || len(got) < 500 {
		t.Fatalf("parsed %d records; the kernel printed %d", len(got), len(want))
	}
	slices.Sort(got)
	slices.Sort(want)
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("parsed: %s\nkernel: %s", got[i], want[i])
		}
	}
	t.Logf("%d records are equal", len(got))
}

func TestLostRecordsAreCounted(t *testing.T) {
	const calls = 50_000
	in := collect(t, 16, []string{"syscalls:sys_enter_getppid"}, func() {
		for range calls {
			unix.Getppid()
		}
	})
	var kept, lost uint64
	for _, r := range readAll(t, in) {
		if lost += r.Lost; r.Format != nil {
			kept++
		}
	}
	if lost == 0 || kept+lost != calls {
		t.Errorf("%d kept and %d lost of %d", kept, lost, calls)
	}
}

func TestOpenRemovesOnlyWhatTheDeadLeft(t *testing.T) {
	fs := openFS(t)
	live, err := fs.NewInstance(16)
	testenv.Need(t, err)
	dead := fs.top.path(fmt.Sprintf("instances/"+ownerPattern+"1", os.Getpid(), 1))
	must(t, os.Mkdir(dead, 0o700))
	openFS(t)
	if _, err := os.Stat(dead); err == nil {
		t.Error("the dead process's instance remains")
	}
	must(t, live.Close())
}

func words(values ...uint32) (data []byte) {
	for _, v := range values {
		data = binary.LittleEndian.AppendUint32(data, v)
	}
	return data
}

func TestPageEntries(t *testing.T) {
	entries := words(
		10<<typeBits|1, 0xa,
		5<<typeBits|typeTimeExtend, 2,
		7<<typeBits|typePadding, 8, 0,
		3<<typeBits|typeLong, 12, 0xb, 0xc,
		9<<typeBits|typeTimeStamp, 4,
		1, 0xd,
		typePadding, 0xffff,
	)
	var got []string
	must(t, page{start: 100, entries: entries}.walk(func(time clock.Time, data []byte) {
		got = append(got, fmt.Sprintf("%d %x", int64(time), data))
	}))
	want := []string{"110 0a000000", fmt.Sprint(125+2<<deltaBits, " 0b0000000c000000"), fmt.Sprint(9+4<<deltaBits, " 0d000000")}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFormatIsLimited(t *testing.T) {
	if _, err := ParseFormat("s", "name: x\nID: 1\n"+strings.Repeat(" ", maxFormat)); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v, want the limit", err)
	}
}

func FuzzPageAndFormat(f *testing.F) {
	const fields = "name: x\nID: 1\n\tfield:__data_loc char[] s;\toffset:4;\tsize:4;\tsigned:0;\n\tfield:int a[2];\toffset:8;\tsize:8;\tsigned:1;\n"
	entries := words(4, 1, 0x00ff0008, 0, 7, typeLong, 2)
	raw := append(words(9, 0, uint32(len(entries)), 0), entries...)
	f.Add(fields+`print fmt: "%s %d", __get_str(s), REC->a[1] / REC->a[0]`, raw)
	f.Add(fields+`print fmt: "%-4s %s %pI4 %#llx", __print_flags(REC->a[1], "|", {1, "A"}, {1 << 2, "B"}), `+
		`REC->a[0] ? "" : __print_symbolic(REC->a[1], {7, "C"}), REC->a, (u8)~REC->a[0]`, raw)
	layout := pageLayout{Field{Size: 8}, Field{Offset: 8, Size: 8}, Field{Offset: 16}}
	f.Fuzz(func(t *testing.T, text string, raw []byte) {
		format, formatErr := ParseFormat("s", text)
		page, pageErr := layout.parse(raw)
		if formatErr != nil || pageErr != nil {
			return
		}
		left := len(raw)
		_ = page.walk(func(_ clock.Time, data []byte) {
			if left -= len(data); left < 0 {
				t.Fatal("the records are larger than their page")
			}
			record := Record{Format: format, Data: data}
			record.Text()
			for _, field := range format.Fields {
				field.Value(data)
			}
		})
	})
}

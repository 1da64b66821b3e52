//go:build amd64

package full

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/testenv"
)

// notedCall is what a recording says of a system call.
type notedCall struct {
	name  string
	args  syscalls.Args
	text  string // its name and inputs
	files []procfs.OpenFile
}

func notedCalls(t *testing.T, path string) (calls []notedCall) {
	in, err := os.Open(path)
	testenv.Must(t, err)
	defer in.Close() //nolint:errcheck // only read
	file, err := recfile.Open(in, nil)
	testenv.Must(t, err)
	recording, err := tracefile.Open(file, MinHistory)
	testenv.Must(t, err)
	part, err := recording.Parts[0].Load(func(int64) {})
	testenv.Must(t, err)
	for cursor := eventlog.Cursor(0); cursor < part.LogSize; {
		records, err := part.Records(cursor)
		testenv.Must(t, err)
		record := eventlog.First(records)
		cursor = cursor.After(record)
		if record.Header().Kind == eventlog.Syscall {
			calls = append(calls, notedCallOf(t, record))
		}
	}
	return calls
}

func notedCallOf(t *testing.T, record eventlog.Record) notedCall {
	header := record.Header()
	name := syscalls.AMD64.Lookup(uint64(header.Number), header.Args).Name
	call := notedCall{name: name, args: header.Args, text: name}
	for effect := range record.Effects() {
		switch effect.Tag {
		case eventlog.Input:
			call.text += fmt.Sprintf(" %d=%q", uint64(effect.Addr), effect.Data)
		case eventlog.Descriptor:
			file, err := tracefile.DecodeDescriptor(effect.Data)
			testenv.Must(t, err)
			call.files = append(call.files, file)
		}
	}
	return call
}

// Under --paranoid the stub makes every call, and otherwise most are made inside the target.
func TestCallsHaveArgumentsAndNotes(t *testing.T) {
	program := testenv.Compile(t, "testdata/noted.c", "-D_GNU_SOURCE", "-static", "-w")
	for _, option := range []string{"--paranoid=false", "--paranoid"} {
		dir := t.TempDir()
		path := filepath.Join(dir, "run.rec")
		testenv.Start(t, testenv.Backstep(t), "record", option, "-o", path, "--", program, dir).ExpectExit(40)
		testenv.Start(t, testenv.Backstep(t), "verify", path).ExpectExit(0)
		calls := notedCalls(t, path)
		isMark := func(c notedCall) bool { return c.name == "getppid" }
		calls = calls[slices.IndexFunc(calls, isMark)+1:]
		end := slices.IndexFunc(calls, isMark)
		checkInputs(t, calls[:end], option == "--paranoid")
		checkDescriptors(t, calls[end:])
	}
}

func checkInputs(t *testing.T, calls []notedCall, byStub bool) {
	want := []string{
		`pwrite64 1="a line\n"`, `write 1="` + strings.Repeat("x", 32) + `"`, `writev 1="two pieces"`, "write",
		`rename 0="no such" 1="file"`, `symlink 0="target" 1="link"`, "readlink", `readlink 0="link"`, "write", "access",
		"rt_sigprocmask", "write", `mkdir 0="made"`, "rt_sigprocmask",
	}
	if byStub { // which reads it before the result takes its place
		want[6] = want[7]
	}
	var got []string
	for _, call := range calls {
		got = append(got, call.text)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if args := calls[0].args; args != (syscalls.Args{50, args[1], 7, 0x123456789a}) || args[1] == 0 {
		t.Errorf("pwrite64 has the arguments %#x", args)
	}
	if first, second := calls[1].args, calls[3].args; first[0] != 50 || first[2] != 300 || int32(second[0]) != -1 || second[2] != 6 {
		t.Errorf("the writes have the arguments %#x and %#x", first, second)
	}
}

func checkDescriptors(t *testing.T, calls []notedCall) {
	files := map[string][]procfs.OpenFile{}
	for _, call := range calls {
		files[call.name] = append(files[call.name], call.files...)
	}
	pipe, pair, passed, clients, accepted := append(files["pipe"], files["pipe2"]...), files["socketpair"], files["recvmsg"], files["connect"], files["accept"]
	if len(pipe) != 2 || len(pair) != 2 || len(passed) != 1 || len(clients) != 2 || len(accepted) != 2 {
		t.Fatalf("got %+v", files)
	}
	if pipe[0].Mode != unix.S_IFIFO|unix.S_IRUSR || pipe[1].Mode != unix.S_IFIFO|unix.S_IWUSR || pipe[1].Name != fmt.Sprintf("pipe:[%d]", pipe[0].Inode) {
		t.Errorf("the pipe is %+v", pipe)
	}
	if passed[0].Inode != pipe[1].Inode || passed[0].FD == pipe[1].FD {
		t.Errorf("%+v was passed, and %+v came", pipe[1], passed[0])
	}
	if accepted[0].PeerPID == 0 {
		t.Log("this kernel or sandbox lends no descriptor (pidfd_getfd), so sockets have no peers")
		return
	}
	if !strings.HasPrefix(clients[1].Local, "127.0.0.1:") || clients[1].Local != accepted[1].Remote || clients[1].Remote != accepted[1].Local {
		t.Errorf("the ends of a connection are %+v and %+v", clients[1], accepted[1])
	}
	if pair[0].PeerInode == 0 {
		t.Log("this kernel lacks unix_diag, so Unix sockets have no peers")
	} else if pair[0].PeerInode != pair[1].Inode || accepted[0].PeerInode != clients[0].Inode {
		t.Errorf("the pair is %+v, and the ends of a connection are %+v and %+v", pair, clients[0], accepted[0])
	}
}

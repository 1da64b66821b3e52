package faulttest

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// userDirectory is one with a copy of backstep, that only root and an ordinary user can enter.
type userDirectory struct {
	*testing.T
	path string
}

const ordinaryUser, otherID = 54321, 54322

func newUserDirectory(t *testing.T) userDirectory {
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can become another user")
	}
	path, err := os.MkdirTemp("", "user") // t.TempDir is closed to others
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(path)) })
	testenv.Must(t, os.Chown(path, ordinaryUser, ordinaryUser))
	d := userDirectory{t, path}
	d.install(testenv.Backstep(t), "backstep", 0o755)
	return d
}

// install copies a program, and gives it to another user.
func (d userDirectory) install(program, name string, mode uint32) string {
	path := filepath.Join(d.path, name)
	testenv.Must(d, exec.Command("cp", program, path).Run())
	testenv.Must(d, os.Chown(path, otherID, otherID))
	testenv.Must(d, unix.Chmod(path, mode))
	return path
}

// run returns the output and the status of a command that the user runs.
func (d userDirectory) run(argv ...string) (string, int) {
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.Env = d.path, []string{"PATH=" + os.Getenv("PATH"), "MARK=passed on"}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUser, Gid: ordinaryUser}}
	output, _ := command.CombinedOutput() // the status says it all
	return string(output), command.ProcessState.ExitCode()
}

var (
	underRecord = []string{"./backstep", "record", "-o", "recording", "--"}
	underTrace  = []string{"./backstep", "trace", "--engine=ptrace", "-o", "hits", "-b", "write", "--"}
)

func underGDB(t *testing.T, commands ...string) []string {
	argv := []string{"./backstep", "debug", "--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-batch"}
	for _, command := range commands {
		argv = append(argv, "--gdb-arg=-ex="+command)
	}
	return append(argv, "--")
}

func TestProgramsKeepTheirPrivileges(t *testing.T) {
	t.Parallel()
	d, program := newUserDirectory(t), testenv.Compile(t, "testdata/privileged.c")
	d.install(program, "plain", 0o755)
	d.install(program, "setgid", 0o2755)
	d.install(program, "unreadable", 0o4711)
	d.install(testenv.Compile(t, "testdata/privileged.c", "-m32"), "narrow", 0o4755)
	script := "#!" + d.install(program, "setuid", 0o4755) + " option\n"
	testenv.Must(t, os.WriteFile(filepath.Join(d.path, "script"), []byte(script), 0o755))
	const revision2 = 0x02000000
	capabilities, _ := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2, 1 << unix.CAP_LEASE})
	testenv.Must(t, unix.Setxattr(d.install(program, "capable", 0o755), "security.capability", capabilities, 0))

	shown := regexp.MustCompile(`@.*\n`)
	plain, _ := d.run("./plain")
	for _, c := range []struct {
		under   []string
		command string
	}{
		{underRecord, "./setuid a b"},
		{underRecord, "env NAMED=1 ./script a"},
		{underRecord, "env ./unreadable a"},
		{underRecord, "./unreadable"},
		{underRecord, "./plain fexecve ./setgid"},
		{underRecord, "env ./narrow a"},
		{underTrace, "./capable"},
		{underTrace, "env NAMED=1 timeout 600 ./setgid a"},
		{underTrace, "timeout 600 ./unreadable"},
		{underGDB(t, "continue", "quit $_exitcode"), "./setuid a"},
	} {
		command := strings.Fields(c.command)
		want, wantStatus := d.run(command...)
		if rights, _, _ := strings.Cut(want, ", descriptor"); strings.HasPrefix(plain, rights) {
			testenv.Unavailable(t, "%s gains no rights here: %s", c.command, want)
		}
		got, status := d.run(slices.Concat(c.under, command)...)
		said := shown.ReplaceAllString(got, "") // gdb relays a message byte by byte, so the program's line may fall inside it
		if shown.FindString(got) != shown.FindString(want) || status != wantStatus || !strings.Contains(said, "runs on without backstep") {
			t.Errorf("%s %s ends with %d:\n%s\nand natively with %d:\n%s", c.under[1], c.command, status, got, wantStatus, want)
		}
	}
}

func TestNoBreakpointIsLeftInAClosedChild(t *testing.T) {
	t.Parallel()
	d := newUserDirectory(t)
	d.install(testenv.Compile(t, "testdata/secretive_parent.c"), "program", 0o755)
	for _, under := range [][]string{
		{"./backstep", "trace", "--engine=ptrace", "-b", "milestone", "--"},
		underGDB(t, "break milestone", "continue", "continue", "quit $_exitcode"),
	} {
		for _, program := range [][]string{{"./program"}, {"./program", "sandboxed"}} {
			if output, status := d.run(slices.Concat(under, program)...); status != 0 || !strings.Contains(output, "milestone") {
				t.Errorf("under %s, %v ends with %d:\n%s", under[1], program, status, output)
			}
		}
	}
}

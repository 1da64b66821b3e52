//go:build amd64

package sharedtest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// cluster is a database on a Unix socket. PostgreSQL refuses to run as root.
type cluster struct {
	t          *testing.T
	dir, tools string
}

func newCluster(t *testing.T) cluster {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pgbench") // the pattern is sound
	if len(found) == 0 {
		testenv.Unavailable(t, "PostgreSQL is missing: apt-get install postgresql")
	}
	c := cluster{t, t.TempDir(), filepath.Dir(found[0])}
	testenv.Must(t, os.Chmod(filepath.Dir(c.dir), 0o755))
	testenv.Must(t, os.Chmod(c.dir, 0o777))
	c.run("initdb", "--no-sync", "--no-locale", "data")
	return c
}

func (c cluster) command(path string, args ...string) *exec.Cmd {
	command := exec.Command(path, args...)
	command.Dir, command.Env = c.dir, append(os.Environ(), "PGHOST="+c.dir, "PGDATABASE=postgres", "HOME="+c.dir)
	if os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: testenv.Nobody, Gid: testenv.Nobody}}
	}
	return command
}

func (c cluster) run(tool string, args ...string) string {
	output, err := c.command(filepath.Join(c.tools, tool), args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", tool, err, output)
	}
	return string(output)
}

// serve runs the server for as long as use does.
func (c cluster) serve(wrapper []string, use func()) {
	argv := append(wrapper, filepath.Join(c.tools, "postgres"), "-Ddata", "-k"+c.dir, "-clisten_addresses=", "-cfsync=off", "-cautovacuum=off")
	server := testenv.StartCommand(c.t, c.command(argv[0], argv[1:]...))
	server.Expect("ready to accept connections")
	use()
	testenv.Must(c.t, server.Signal(syscall.SIGINT))
	server.ExpectExit(0)
}

func TestPostgreSQL(t *testing.T) {
	c := newCluster(t)
	path, backstep := filepath.Join(c.dir, "run.rec"), testenv.NewSandbox(t, c.dir).CopyIn(testenv.Backstep(t))
	c.serve(nil, func() { c.run("pgbench", "-i") })
	c.serve([]string{backstep, "record", "-o", path, "--"}, func() { expect(t, c.run("pgbench", "-n", "-c2", "-t20"), "40/40") })
	expectWhole(t, path, 6)

	trace, err := exec.Command(backstep, "trace", "--from", path, "--part=all", "-b", "GetNewTransactionId").Output()
	testenv.Must(t, err)
	var backends, moments []string
	for _, hit := range regexp.MustCompile(`\[((\d+)@\S+)\]`).FindAllStringSubmatch(string(trace), -1) {
		moments, backends = append(moments, hit[1]), append(backends, hit[2])
	}
	if len(moments) != 40 || len(slices.Compact(slices.Sorted(slices.Values(backends)))) != 2 {
		t.Fatalf("two backends should have had 40 transactions:\n%s", trace)
	}

	// The next transaction id is the second word of a structure that version 17 has renamed.
	gdb, variables := replayInGDB(t, path, "--at", moments[len(moments)-1]), "TransamVariables"
	if strings.Contains(gdb.Do("info address "+variables), "No symbol") {
		variables = "ShmemVariableCache"
	}
	gdb.Do("finish")
	gdb.Do("watch -l (*(long **)&" + variables + ")[1]")
	for range moments {
		if output := gdb.Do("reverse-continue", "Old value.* in GetNewTransactionId"); strings.Contains(output, "which wrote it") {
			other := backends[slices.IndexFunc(backends, func(part string) bool { return part != backends[len(backends)-1] })]
			expect(t, output, "now in part "+other+",")
			return
		}
	}
	t.Error("the other backend's write was not found")
}

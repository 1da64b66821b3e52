package dap

import (
	"bufio"
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/backstep-dev/backstep/debugger/frontend"
)

//go:embed backstep_dap/*.py
var adapter embed.FS

const oldestGDB = 14

// loaded is the line that gdb prints after the scripts. gdb 14 would serve requests before then.
const loaded = "backstep: the scripts are loaded"

const alternatives = `You can:
- install a newer gdb (conda-forge has one), and name it with --gdb, or in VS Code with the backstep.gdb setting;
- use this gdb in a terminal: backstep debug -- ./prog
- use it from an IDE that speaks gdb/MI (Eclipse, Qt Creator, CLion, VS Code's Native Debug), connected to: backstep :1234 ./prog`

var versionPattern = regexp.MustCompile(`^GNU gdb (?:\(.*\) )?\D*(\d+)\.\d+`)

// findGDB returns the path of a gdb that is not known to be too old.
func findGDB(ctx context.Context, gdb frontend.GDB) (string, error) {
	path, err := gdb.Find()
	if err != nil {
		return "", fmt.Errorf("%w, or in VS Code with the backstep.gdb setting", err)
	}
	banner, _ := exec.CommandContext(ctx, path, "--version").Output() // starting it will show what is wrong
	if found := versionPattern.FindStringSubmatch(string(banner)); found != nil {
		if major, _ := strconv.Atoi(found[1]); major < oldestGDB {
			return "", fmt.Errorf("%s is gdb %d, and the Debug Adapter Protocol needs gdb %d or later. %s", path, major, oldestGDB, alternatives)
		}
	}
	return path, nil
}

// debugger is gdb's DAP server.
type debugger struct {
	command *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
	stderr  strings.Builder // only what it says before the server starts
}

func startGDB(ctx context.Context, gdb frontend.GDB, dir string) (*debugger, error) {
	path, err := findGDB(ctx, gdb)
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(dir, adapter); err != nil {
		return nil, err
	}
	loading, err := frontend.Load(dir, "backstep_dap")
	if err != nil {
		return nil, err
	}
	args := slices.Concat(loading, []string{"-q", "-i", "dap", "-ex", `echo \n` + loaded + `\n`}, gdb.Args)
	d := &debugger{command: exec.Command(path, args...)}
	// In a group of its own, it does not take a terminal's Ctrl-C for a request to interrupt the program.
	d.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	d.command.Stderr, d.command.WaitDelay = &d.stderr, time.Second
	d.in, err = d.command.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := d.command.StdoutPipe()
	if err == nil {
		d.out, err = bufio.NewReader(out), d.command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start gdb: %w", err)
	}
	return d, nil
}

// wait is for a gdb whose output has ended. It returns what is known of why.
func (d *debugger) wait() error {
	defer time.AfterFunc(exitTimeout, d.kill).Stop()
	_ = d.command.Wait() // the state says it all
	if complaint := strings.TrimSpace(d.stderr.String()); complaint != "" {
		return fmt.Errorf("gdb has no working DAP server, which needs Python. It says: %s\n%s", complaint, alternatives)
	}
	return fmt.Errorf("gdb has ended: %v", d.command.ProcessState)
}

func (d *debugger) kill() { _ = d.command.Process.Kill() } // it may have ended

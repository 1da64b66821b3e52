package dap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/inherited"
)

// configuration is the arguments of launch and attach. Where gdb's own server has a name, it is the same.
type configuration struct {
	Program   string      `json:"program"`
	PID       json.Number `json:"pid"`
	Target    string      `json:"target"`
	Recording string      `json:"recording"`
	Part      part        `json:"part"`
	At        string      `json:"at"`

	Args    []string           `json:"args"`
	Cwd     string             `json:"cwd"`
	Env     map[string]*string `json:"env"`
	Stdin   string             `json:"stdin"`
	Console string             `json:"console"`

	Options      []string `json:"options"`
	InitCommands []string `json:"initCommands"`
	Sysroot      string   `json:"sysroot"`
	StopOnEntry  *bool    `json:"stopOnEntry"`
	StopAtMain   bool     `json:"stopAtBeginningOfMainSubprogram"`
	NoDebug      bool     `json:"noDebug"`
}

// part is a number or a name.
type part string

func (p *part) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*json.Number)(p)) == nil {
		return nil
	}
	return json.Unmarshal(data, (*string)(p))
}

func parseConfiguration(request message) (c configuration, err error) {
	if len(request.Arguments) > 0 {
		err = json.Unmarshal(request.Arguments, &c)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return c, fmt.Errorf("the configuration's %q cannot be a JSON %s: expected %v", wrong.Field, wrong.Value, wrong.Type)
	}
	switch sources := len(slices.DeleteFunc([]string{string(c.PID), c.Target, c.Recording}, func(s string) bool { return s == "" })); {
	case err != nil:
		return c, fmt.Errorf("the configuration is malformed: %w", err)
	case sources > 1:
		return c, errors.New(`the configuration may have only one of "pid", "target" and "recording"`)
	case sources == 0 && request.Command == "attach":
		return c, errors.New(`an attach configuration needs a "pid", or a "target" such as "localhost:1234"`)
	case sources == 0 && c.Program == "":
		return c, errors.New(`a launch configuration needs a "program" or a "recording"`)
	case c.Part != "" && c.Recording == "":
		return c, errors.New(`"part" goes only with a "recording"`)
	case c.At != "" && c.Recording == "":
		return c, errors.New(`"at" goes only with a "recording"`)
	case c.Console != "" && c.Console != "internalConsole" && terminalKinds[c.Console] == "":
		return c, fmt.Errorf(`"console" must be "integratedTerminal", "externalTerminal" or "internalConsole", not %q`, c.Console)
	case c.Target != "" && len(c.Options) > 0:
		return c, errors.New(`"options" cannot reach a "target": give them to the stub when you start it`)
	}
	return c, nil
}

func (c *configuration) launches() bool { return c.PID == "" && c.Target == "" && c.Recording == "" }

// path resolves a file's name as the program would.
func (c *configuration) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.Cwd, name)
}

// sourceExtensions are those of the files that an editor has open, and that get named in place of their program.
var sourceExtensions = []string{".adb", ".c", ".cc", ".cpp", ".cxx", ".d", ".f90", ".go", ".h", ".hpp", ".rs", ".s", ".zig"}

// checkProgram explains the mistakes for which a failure to exec would name the wrong cure.
func (c *configuration) checkProgram() error {
	if _, err := os.Stat(cmp.Or(c.Cwd, ".") + "/."); err != nil {
		return fmt.Errorf(`cannot enter the working directory %s: %w. Correct "cwd" in the configuration`, c.Cwd, errors.Unwrap(err))
	}
	file, err := os.Stat(c.path(c.Program))
	if err == nil && file.Mode()&0o111 == 0 && slices.Contains(sourceExtensions, strings.ToLower(filepath.Ext(c.Program))) {
		return fmt.Errorf(`%s is a source file. Compile it with -g, and give the result as "program"`, c.Program)
	}
	return nil
}

// apply says what the stub is to debug.
func (c *configuration) apply(stub *gdbserver.Config) error {
	switch {
	case c.PID != "":
		pid, err := strconv.ParseInt(string(c.PID), 10, 32)
		if err != nil || pid <= 0 {
			return fmt.Errorf(`"pid" must be a process id, not %s`, c.PID)
		}
		stub.Attach = gdbstub.ID(pid)
	case c.Recording != "":
		stub.Replay, stub.ReplayPart = c.path(c.Recording), string(c.Part)
		c.At = cmp.Or(c.At, stub.ReplayAt)
		stub.ReplayAt = c.At
	default:
		stub.Server.Program = gdbstub.Program{Path: c.Program, Args: c.Args, Dir: c.Cwd, Env: c.environment()}
		if c.NoDebug {
			stub.Target.Mode = target.RecordOff
		}
		return c.checkProgram()
	}
	return nil
}

// environment is ours, with the configuration's variables set, or removed if they are null.
func (c *configuration) environment() []string {
	env := slices.DeleteFunc(inherited.Environ(), func(assignment string) bool {
		name, _, _ := strings.Cut(assignment, "=")
		_, named := c.Env[name]
		return named
	})
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if value := c.Env[name]; value != nil {
			env = append(env, name+"="+*value)
		}
	}
	return env
}

// connection is what backstep_dap gets in place of a configuration.
type connection struct {
	// Target follows gdb's `target` command.
	Target       string   `json:"target"`
	Program      string   `json:"program"`
	Sysroot      string   `json:"sysroot"`
	InitCommands []string `json:"initCommands"`
	Local        bool     `json:"local"`
	StartMethod  string   `json:"startMethod"`
	StopOnEntry  bool     `json:"stopOnEntry"`
	StopAtMain   bool     `json:"stopAtMain"`
	// Browse opens a recording at its crash, or else in main.
	Browse  bool `json:"browse"`
	NoDebug bool `json:"noDebug"`
}

// connection says how gdb reaches the stub, which is nil for a remote one.
func (c *configuration) connection(stub *frontend.Stub) (connection, error) {
	to := connection{
		Target: "remote " + strings.TrimPrefix(c.Target, "unix:"), Program: c.path(c.Program), Sysroot: c.Sysroot, InitCommands: c.InitCommands,
		StartMethod: "launch", StopOnEntry: !c.launches() && !c.StopAtMain, StopAtMain: c.StopAtMain,
	}
	if c.StopOnEntry != nil {
		to.StopOnEntry = *c.StopOnEntry
	}
	to.Browse = c.Recording != "" && c.At == "" && c.StopOnEntry == nil && !c.StopAtMain
	if c.NoDebug && c.launches() {
		to.NoDebug, to.StopOnEntry, to.StopAtMain = true, false, false
	}
	if c.PID != "" || c.Target != "" {
		to.StartMethod = "attach"
	}
	if stub != nil {
		to.Target, to.Sysroot, to.Local = "extended-remote "+stub.Socket, cmp.Or(c.Sysroot, stub.Sysroot), true
		to.Program = cmp.Or(to.Program, stub.Program)
		if stub.Script != "" {
			to.InitCommands = append(to.InitCommands, "source "+stub.Script)
		}
	}
	if c.launches() {
		to.Program = "" // the stub knows what the name has led to
	}
	if strings.ContainsAny(to.Target+to.Program+to.Sysroot, "\n\r") {
		return to, errors.New(`gdb cannot be given a "program", "target" or "sysroot" with a line break in it`)
	}
	return to, nil
}

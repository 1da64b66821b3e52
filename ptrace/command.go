package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Command describes a program to launch.
type Command struct {
	// Path is looked for in Dir and then, if it has no slash, in $PATH.
	Path string
	// Args follow the program's name, and reach it exactly as they are.
	Args []string
	// Env is the whole environment, or nil for the tracer's own.
	Env []string
	// Dir is the working directory, or empty for the tracer's own.
	Dir string
	// Each of these that is nil is the tracer's own.
	Stdin, Stdout, Stderr *os.File

	// Shell starts the program through $SHELL, or else /bin/sh. If that fails, and is not needed, it is left out.
	Shell bool
	// ShellArgs is text for the shell to expand after Args. Without Shell it is split at blanks.
	ShellArgs string
	// Wrapper is a command that execs its arguments, such as env. With Shell its words are shell text.
	Wrapper []string

	// Randomize leaves address space randomization on.
	Randomize bool
	// Inherit gives the program the signal state, descriptors and timers that this process was started with.
	Inherit bool
	// SameGroup leaves the program in the tracer's process group. Otherwise it leads its own.
	SameGroup bool
	// NewSession makes the program lead a session too, whose controlling terminal is Stdout.
	NewSession bool
	// Foreground lends the tracer's terminal, if it holds one, to the program's own group until Run returns.
	Foreground bool
}

// invocation is the first program to exec: the shell, or else the wrapper, or else the real one.
type invocation struct {
	path string
	argv []string
	// script is what the shell is to run, if it is one.
	script string
}

func (c *Command) invocation() (invocation, error) {
	if c.Dir != "" {
		if _, err := os.Stat(c.Dir + "/."); err != nil {
			return invocation{}, fmt.Errorf("%s in the working directory %s: %w", c.Path, c.Dir, errors.Unwrap(err))
		}
	}
	path, err := findProgram(c.Path, c.Dir)
	// A wrapper, or the shell with the program's own $PATH, may find the program where we cannot.
	if err != nil && len(c.Wrapper) == 0 && (!c.Shell || !errors.Is(err, unix.ENOENT)) {
		return invocation{}, err
	}
	words := append([]string{cmp.Or(path, c.Path)}, c.Args...)
	if c.Shell {
		return shellInvocation(c.Wrapper, words, c.ShellArgs)
	}
	if len(c.Wrapper) > 0 {
		path, err = findProgram(c.Wrapper[0], c.Dir)
		if err != nil {
			return invocation{}, fmt.Errorf("the wrapper %w", err)
		}
	} else if found, _ := exec.LookPath(c.Path); found == path {
		words[0] = c.Path // as a shell would have it
	}
	return invocation{path: path, argv: slices.Concat(c.Wrapper, words, strings.Fields(c.ShellArgs))}, nil
}

// NeedsShell reports whether there is text for a shell to expand, or a program that only a shell might find.
func (c *Command) NeedsShell() bool {
	_, err := findProgram(c.Path, c.Dir)
	return c.ShellArgs != "" || len(c.Wrapper) > 0 || err != nil
}

// findProgram returns the path by which a process in dir can exec name.
func findProgram(name, dir string) (string, error) {
	path := name
	if dir != "" && !filepath.IsAbs(name) {
		path = filepath.Join(dir, name)
	}
	err := checkExecutable(path)
	switch bare := !strings.Contains(name, "/"); {
	case bare && err == nil:
		return filepath.Abs(path)
	case err == nil:
		return name, nil
	case bare:
		if found, lookErr := exec.LookPath(name); lookErr == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, err)
}

func checkExecutable(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return fmt.Errorf("not executable (see chmod +x): %w", err)
	}
	return nil
}

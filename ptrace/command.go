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

	// Shell starts the program through $SHELL, or else /bin/sh.
	Shell bool
	// ShellArgs is text for the shell to expand after Args. Without Shell it is split at blanks.
	ShellArgs string
	// Wrapper is a command that execs its arguments, such as env. With Shell its words are shell text.
	Wrapper []string

	// Randomize leaves address space randomization on.
	Randomize bool
	// Foreground lends the tracer's terminal, if it holds one, to the program until Run returns.
	// With or without it, the program leads a process group of its own.
	Foreground bool
}

// invocation is the first program to exec, and the count of further execs that lead to the real one.
type invocation struct {
	path       string
	argv       []string
	laterExecs int
}

func (c *Command) invocation() (invocation, error) {
	if c.Dir != "" {
		if _, err := os.Stat(c.Dir + "/."); err != nil {
			return invocation{}, fmt.Errorf("working directory %s: %w", c.Dir, errors.Unwrap(err))
		}
	}
	path, err := findProgram(c.Path, c.Dir)
	// A wrapper, or the shell with the program's own $PATH, may find the program where we cannot.
	if err != nil && len(c.Wrapper) == 0 && (!c.Shell || !errors.Is(err, unix.ENOENT)) {
		return invocation{}, err
	}
	words := append([]string{cmp.Or(path, c.Path)}, c.Args...)
	wrappers := min(len(c.Wrapper), 1)
	if c.Shell {
		for i, word := range words {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		script := strings.Join(slices.Concat([]string{"exec"}, c.Wrapper, words, []string{c.ShellArgs}), " ")
		shell, err := findProgram(cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "")
		if err != nil {
			return invocation{}, fmt.Errorf("the shell %w", err)
		}
		return invocation{shell, []string{shell, "-c", script}, 1 + wrappers}, nil
	}
	words = slices.Concat(c.Wrapper, words, strings.Fields(c.ShellArgs))
	if wrappers > 0 {
		path, err = findProgram(c.Wrapper[0], c.Dir)
		if err != nil {
			return invocation{}, fmt.Errorf("the wrapper %w", err)
		}
	}
	return invocation{path, words, wrappers}, nil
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

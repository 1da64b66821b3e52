package ptrace

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const defaultShell = "/bin/sh"

// shellInvocation has $SHELL exec the words as they are, between two pieces of shell text.
func shellInvocation(wrapper, words []string, expanded string) (invocation, error) {
	shell, err := findProgram(cmp.Or(os.Getenv("SHELL"), defaultShell), "")
	if err != nil {
		return invocation{}, fmt.Errorf("the shell %w", err)
	}
	parts := append([]string{"exec"}, wrapper...)
	for _, word := range words {
		parts = append(parts, quote(word, strings.HasSuffix(shell, "csh")))
	}
	script := strings.Join(append(parts, expanded), " ")
	return invocation{path: shell, argv: []string{shell, "-c", script}, script: script}, nil
}

// Quote returns a word as it can be typed at a shell.
func Quote(word string) string {
	isPlain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-+./:@,", r)
	}
	if word != "" && strings.TrimFunc(word, isPlain) == "" {
		return word
	}
	return quote(word, false)
}

// quote writes a word so that sh, zsh, fish and csh all read it alike. They differ on \ and ! between
// single quotes, so those go outside. Only a newline has no form that suits them all.
func quote(word string, csh bool) string {
	if word == "" {
		return "''"
	}
	var quoted strings.Builder
	for word != "" {
		length := strings.IndexAny(word, `'\!`)
		if length == 0 {
			quoted.WriteString(`\` + word[:1])
			word = word[1:]
			continue
		}
		if length < 0 {
			length = len(word)
		}
		quoted.WriteString("'" + word[:length] + "'")
		word = word[length:]
	}
	if csh {
		return strings.ReplaceAll(quoted.String(), "\n", "\\\n")
	}
	return quoted.String()
}

// runShell returns at the exec that the script asks for. Before that, $SHELL or its start-up files
// may hand the script on to another shell.
func (t *Tracer) runShell(pid TID, script string) error {
	if err := pid.SetSignalMask(0); err != nil {
		return err
	}
	for {
		if err := t.runToExec(pid); err != nil {
			return err
		}
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // if it has died, the next request says so
		if !slices.Contains(strings.Split(string(argv), "\x00"), script) {
			return nil
		}
	}
}

// isText reports whether a file, as a process in dir names it, may be a script.
func isText(path, dir string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // it was only read
	start := make([]byte, 80)
	n, _ := file.Read(start) // an empty file is a script
	line, _, _ := bytes.Cut(start[:n], []byte("\n"))
	return !bytes.Contains(line, []byte{0}) && !bytes.HasPrefix(line, []byte("#!"))
}

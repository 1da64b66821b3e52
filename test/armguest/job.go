package armguest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var exitLine = regexp.MustCompile(`\n\[exit (\d+)\]\n`)

// newJob writes a script into the share, and returns its name there.
func (vm *VM) newJob(script string) (string, error) {
	file, err := os.CreateTemp(vm.Share, "job")
	if err != nil {
		return "", err
	}
	if _, err := file.WriteString(script + "\n"); err != nil {
		return "", err
	}
	return filepath.Base(file.Name()), file.Close()
}

// Run runs a busybox script in /tmp, and returns its status and all its output.
func (vm *VM) Run(script string) (int, string, error) {
	job, err := vm.newJob("exec </dev/null\n" + script)
	if err != nil {
		return 0, "", err
	}
	connection, err := net.Dial("tcp", address(vm.Ports[0]))
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = connection.Close() }()
	_ = connection.SetDeadline(time.Now().Add(patience))
	if _, err := fmt.Fprintln(connection, job); err != nil {
		return 0, "", err
	}
	// The connection outlasts the script if that leaves a process in the background.
	var output bytes.Buffer
	for chunk := make([]byte, 1<<16); ; {
		searched := max(output.Len()-len("\n[exit 255]\n"), 0)
		n, err := connection.Read(chunk)
		output.Write(chunk[:n])
		if match := exitLine.FindSubmatchIndex(output.Bytes()[searched:]); match != nil {
			status, err := strconv.Atoi(output.String()[searched+match[2] : searched+match[3]])
			return status, output.String()[:searched+match[0]], err
		}
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return 0, output.String(), fmt.Errorf("wait for the guest's job: %w", err)
		}
	}
}

// Put copies a file into the guest, under the same absolute path, which it returns.
// A file that is there already with the same contents is left alone.
func (vm *VM) Put(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(vm.Share, "put")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	staged := filepath.Join(folder, "file")
	if err := os.WriteFile(staged, data, 0o600); err != nil {
		return "", err
	}
	script := fmt.Sprintf(`set -e; to=%s; stamp=%x; [ -e "$to" ] && [ "$(cat "$to.stamp")" = $stamp ] && exit
		mkdir -p "${to%%/*}"; dd bs=1M if=%s of="$to.new"; chmod 755 "$to.new"; mv "$to.new" "$to"; echo $stamp >"$to.stamp"`,
		Quote(path), sha256.Sum256(data), Quote(staged))
	status, output, err := vm.Run(script)
	if err == nil && status != 0 {
		err = fmt.Errorf("copy %s into the guest: %s", path, output)
	}
	return path, err
}

// Quote makes one word of a script.
func Quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

package osdata

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// id parses what numbered has listed.
func id(number string) ptrace.TID {
	n, _ := strconv.Atoi(number)
	return ptrace.TID(n)
}

func byNumber(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// numbered lists a directory's entries that are numbers, in order.
func numbered(dir string) (numbers []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, entry.Name())
		}
	}
	slices.SortFunc(numbers, byNumber)
	return numbers
}

func commandName(pid string) string {
	stat, _ := procfs.ReadStat(id(pid))
	return stat.Name
}

func commandLine(pid string) string {
	line := strings.TrimSpace(strings.ReplaceAll(read("/proc/"+pid+"/cmdline"), "\x00", " "))
	if line == "" {
		return "[" + commandName(pid) + "]"
	}
	return line
}

func threadsOf(pid string) (rows [][]string) {
	name := commandName(pid)
	for _, tid := range numbered("/proc/" + pid + "/task") {
		if stat, err := procfs.ReadThreadStat(id(pid), id(tid)); err == nil {
			rows = append(rows, []string{pid, name, tid, strconv.Itoa(stat.Core)})
		}
	}
	return rows
}

func threads() (rows [][]string) {
	for _, pid := range numbered("/proc") {
		rows = append(rows, threadsOf(pid)...)
	}
	return rows
}

func processes() (rows [][]string) {
	user := names("/etc/passwd")
	for _, pid := range numbered("/proc") {
		var dir syscall.Stat_t
		if syscall.Stat("/proc/"+pid, &dir) != nil {
			continue
		}
		var cores []string
		for _, thread := range threadsOf(pid) {
			cores = append(cores, thread[len(thread)-1])
		}
		slices.SortFunc(cores, byNumber)
		rows = append(rows, []string{pid, user(fmt.Sprint(dir.Uid)), commandLine(pid), strings.Join(slices.Compact(cores), ",")})
	}
	return rows
}

func processGroups() (rows [][]string) {
	for _, pid := range numbered("/proc") {
		if stat, err := procfs.ReadStat(id(pid)); err == nil && stat.Group != 0 {
			group := strconv.Itoa(int(stat.Group))
			rows = append(rows, []string{group, commandName(group), pid, commandLine(pid)})
		}
	}
	slices.SortStableFunc(rows, func(a, b []string) int { return byNumber(a[0], b[0]) })
	return rows
}

func files() (rows [][]string) {
	for _, pid := range numbered("/proc") {
		name := commandName(pid)
		for _, fd := range numbered("/proc/" + pid + "/fd") {
			if path, err := os.Readlink("/proc/" + pid + "/fd/" + fd); err == nil {
				rows = append(rows, []string{pid, name, fd, path})
			}
		}
	}
	return rows
}

// Package osdata makes the tables of gdb's `info os` from /proc. What cannot be read is left out.
package osdata

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// The kinds and the column names are those that the GDB manual lists, and that front ends look for.
var tables = []struct {
	kind, title, description string
	columns                  string
	rows                     func() [][]string
}{
	{"cpus", "CPUs", "The processors", strings.Join(cpuColumns, ","), cpus},
	{"files", "File descriptors", "The open files of every process", "pid,command,file descriptor,name", files},
	{"modules", "Kernel modules", "The loaded kernel modules", "name,size,num uses,dependencies,status,address", modules},
	{"msg", "Message queues", "System V message queues",
		"key,msqid,permissions,num used bytes,num messages,last msgsnd() command,last msgrcv() command," + owners +
			",last msgsnd() time,last msgrcv() time,last msgctl() time", ipc("msg", "-----ppugugttt")},
	{"processes", "Processes", "Every process", "pid,user,command,cores", processes},
	{"procgroups", "Process groups", "Every process, by group", "pgid,leader command,pid,command line", processGroups},
	{"semaphores", "Semaphores", "System V semaphores",
		"key,semid,permissions,num semaphores," + owners + ",last semop() time,last semctl() time", ipc("sem", "----ugugtt")},
	{"shm", "Shared-memory regions", "System V shared memory",
		"key,shmid,permissions,size,creator command,last op. command,num attached," + owners +
			",last shmat() time,last shmdt() time,last shmctl() time", ipc("shm", "----pp-ugugttt")},
	{"sockets", "Sockets", "The Internet sockets", "local address,local port,remote address,remote port,state,user,family,protocol", sockets},
	{"threads", "Threads", "Every thread", "pid,command,tid,core", threads},
}

const owners = "user,group,creator user,creator group"

// Table returns one kind of table, or for an empty kind the table of kinds. An unknown kind has no columns.
func Table(kind string) (columns []string, rows [][]string) {
	for _, table := range tables {
		if table.kind == kind {
			return strings.Split(table.columns, ","), table.rows()
		}
		rows = append(rows, []string{table.kind, table.description, table.title})
	}
	if kind != "" {
		return nil, nil
	}
	return []string{"Type", "Description", "Title"}, rows
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// records splits a file into lines of at least width fields, after skipping some.
func records(path string, skip, width int) (rows [][]string) {
	for line := range strings.Lines(read(path)) {
		if fields := strings.Fields(line); skip <= 0 && len(fields) >= width {
			rows = append(rows, fields)
		}
		skip--
	}
	return rows
}

// names returns a function that names the ids in /etc/passwd or /etc/group.
func names(path string) func(id string) string {
	known := map[string]string{}
	for line := range strings.Lines(read(path)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && known[fields[2]] == "" {
			known[fields[2]] = fields[0]
		}
	}
	return func(id string) string {
		if name := known[id]; name != "" {
			return name
		}
		return id
	}
}

var cpuColumns = []string{"processor", "vendor_id", "cpu family", "model", "model name", "cpu MHz", "cache size", "physical id", "core id", "flags"}

func cpus() (rows [][]string) {
	for cpu := range strings.SplitSeq(strings.TrimSpace(read("/proc/cpuinfo")), "\n\n") {
		values := map[string]string{}
		for line := range strings.Lines(cpu) {
			name, value, _ := strings.Cut(line, ":")
			values[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		var row []string
		for _, column := range cpuColumns {
			row = append(row, values[column])
		}
		rows = append(rows, row)
	}
	return rows
}

func modules() [][]string {
	rows := records("/proc/modules", 0, 6)
	for i := range rows {
		rows[i] = rows[i][:6]
	}
	return rows
}

// ipc reads a table of /proc/sysvipc. The layout has a letter for each column that holds a
// process, user, group or time.
func ipc(file, layout string) func() [][]string {
	return func() [][]string {
		formats := map[rune]func(string) string{
			'p': commandName, 'u': names("/etc/passwd"), 'g': names("/etc/group"), 't': date,
			'-': func(value string) string { return value },
		}
		rows := records("/proc/sysvipc/"+file, 1, len(layout))
		for i, row := range rows {
			for column, letter := range layout {
				row[column] = formats[letter](row[column])
			}
			rows[i] = row[:len(layout)]
		}
		return rows
	}
}

func date(seconds string) string {
	var unix int64
	if _, err := fmt.Sscan(seconds, &unix); err != nil || unix == 0 {
		return ""
	}
	return time.Unix(unix, 0).Format(time.ANSIC)
}

//go:build amd64

package record

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// generation counts the program's children, each of which may have what the program had open.
type generation uint64

// inherited is the generation of what the program got from another process.
const inherited generation = 0

// descriptorTable knows which files the program may have open for writing. Most calls on
// descriptors are not seen, so it has no numbers, and looks in /proc to be sure.
type descriptorTable struct {
	*addressSpace
	children generation
	// writers has the generation in which each was opened, plus one. Some have been closed.
	writers map[space.Inode]generation
	pruneAt int
	// memory are those that are /proc/PID/mem.
	memory map[space.Inode]bool
}

func newDescriptorTable(a *addressSpace) *descriptorTable {
	return &descriptorTable{addressSpace: a, writers: map[space.Inode]generation{}, memory: map[space.Inode]bool{}}
}

func (d *descriptorTable) path(fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", d.Current, fd) }

func (d *descriptorTable) present() generation { return d.children + 1 }

// writable reports whether a descriptor is open for writing, which the mode of its link in /proc tells.
func writable(path string) bool {
	var link unix.Stat_t
	return unix.Lstat(path, &link) == nil && link.Mode&unix.S_IWUSR != 0
}

// isSharedMemory reports whether a file's name says that it is there for processes to share.
func isSharedMemory(name string) bool {
	return slices.ContainsFunc([]string{"/dev/shm/", "/run/", "/memfd:"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// addWriter notes that the program has got, in some generation, a way to write to the file at path.
func (d *descriptorTable) addWriter(path string, stat *unix.Stat_t, got generation) {
	inode := space.InodeOf(stat)
	name, _ := os.Readlink(path) // it has none if the program has been killed
	var system unix.Statfs_t
	if strings.HasSuffix(name, "/mem") && unix.Statfs(path, &system) == nil && system.Type == unix.PROC_SUPER_MAGIC {
		d.memory[inode] = true
	}
	earlier, known := d.writers[inode]
	switch {
	case known && stat.Size > 0: // else it is likely a new file with an old number
		got = earlier
	case stat.Size > 0 && isSharedMemory(name):
		got = inherited
	}
	d.writers[inode] = got
}

// isPrivate reports whether the program opened a file for writing by itself, and has had no child since.
func (d *descriptorTable) isPrivate(inode space.Inode) bool { return d.writers[inode] == d.present() }

// writes reports whether the program has a file open for writing.
func (d *descriptorTable) writes(inode space.Inode) bool {
	if _, may := d.writers[inode]; may {
		d.scan()
	}
	_, does := d.writers[inode]
	return does
}

// prune keeps the table to the size of the program's own.
func (d *descriptorTable) prune() {
	if len(d.writers) > d.pruneAt {
		d.scan()
	}
}

// scan brings the table up to date.
func (d *descriptorTable) scan() {
	const slack = 1024
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.Current)) // fails only if it has been killed
	open := map[space.Inode]bool{}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // the kernel wrote it
		var stat unix.Stat_t
		if path := d.path(fd); writable(path) && unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			inode := space.InodeOf(&stat)
			if _, known := d.writers[inode]; !known {
				d.addWriter(path, &stat, inherited)
			}
			open[inode] = true
			if d.memory[inode] {
				d.Cache.Calls.Intercept(uint32(fd), true)
			}
		}
	}
	maps.DeleteFunc(d.writers, func(inode space.Inode, _ generation) bool { return !open[inode] && inode.Device != segmentDevice })
	maps.DeleteFunc(d.memory, func(inode space.Inode, _ bool) bool { return !open[inode] })
	d.pruneAt = len(d.writers) + len(entries) + slack
}

// segmentDevice stands for that of System V shared memory, of which only the id is known until it is attached.
const segmentDevice = 0

func segmentInode(id uint64) space.Inode {
	return space.Inode{Device: segmentDevice, Number: uint64(uint32(id))}
}

// leased returns the descriptors by which the program holds leases, by their files.
func (d *descriptorTable) leased() map[space.Inode]int {
	dir, holders := fmt.Sprintf("/proc/%d/", d.Current), map[space.Inode]int{}
	entries, _ := os.ReadDir(dir + "fd") // fails only if it has been killed
	for _, entry := range entries {
		var file unix.Stat_t
		if unix.Stat(dir+"fd/"+entry.Name(), &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if info, _ := procfs.ReadFile(dir + "fdinfo/" + entry.Name()); bytes.Contains(info, []byte(" LEASE ")) {
			holders[space.InodeOf(&file)], _ = strconv.Atoi(entry.Name()) // the kernel wrote it
		}
	}
	return holders
}

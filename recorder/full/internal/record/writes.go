//go:build amd64

package record

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// writeRecorder follows the calls that change objects other than by a store, or let others do so.
type writeRecorder struct {
	*addressSpace
	log         *eventWriter
	client      *client
	descriptors *descriptorTable
	changes     *changeFinder
	// collectedAt is when the objects' watches were last heard.
	collectedAt recorder.Tick
	intercepts  bool // the calls in exposingCalls
}

// exposingCalls are frequent, and show in a watch or may pass a descriptor on.
var exposingCalls = []uint64{unix.SYS_OPEN, unix.SYS_OPENAT, unix.SYS_SENDMSG}

// target is the file that a call writes to, or has opened.
type target struct {
	stat   unix.Stat_t
	found  bool
	memory bool // it is /proc/PID/mem
}

func (t *target) inode() space.Inode { return space.InodeOf(&t.stat) }

// limitCalls precedes translated code.
func (r *writeRecorder) limitCalls() {
	wanted := r.objects.files > 0
	if !wanted && !r.intercepts {
		return
	}
	r.intercepts = wanted
	for _, number := range exposingCalls {
		r.Cache.Calls.Allow(number, !wanted && !r.client.catches(number) && !r.filtered[number])
	}
}

// prepare precedes a call. One that writes to the program's memory keeps other tasks from running.
func (r *writeRecorder) prepare(c *call) error {
	use := c.DescriptorUse()
	if fd := uint32(c.args[use.Arg]); use.OfOpenFile() && r.Cache.Calls.Intercepts(fd) && r.examine(c, fd) {
		mayWaitForOthers := c.number == unix.SYS_SPLICE || c.number == unix.SYS_SENDFILE || use.Effect == syscalls.Duplicates
		c.Blocks = c.Blocks && mayWaitForOthers
		r.member.group.endTurns()
	}
	return r.log.commitEdit(r.withNotices(r.log.edit(), space.Inode{}))
}

// examine finds a call's target by its descriptor, and reports whether that is an object or memory.
func (r *writeRecorder) examine(c *call, fd uint32) bool {
	t := &c.target
	t.found = unix.Stat(r.descriptors.path(int(fd)), &t.stat) == nil
	t.memory = t.found && r.descriptors.memory[t.inode()]
	matters := t.memory || t.found && r.objects.byInode[t.inode()] != nil
	r.Cache.Calls.Intercept(fd, matters)
	return matters
}

// learn follows a call, before anything else looks at the mapped files.
func (r *writeRecorder) learn(c *call) {
	use, d := c.DescriptorUse(), r.descriptors
	switch {
	case c.kind != eventlog.Syscall || syscalls.Errno(c.result) != 0:
	case c.number == unix.SYS_SHMGET && uint32(c.args[0]) == unix.IPC_PRIVATE:
		d.writers[segmentInode(c.result)] = d.present()
	case use.Effect == syscalls.OpensFile && (c.Kind == syscalls.Opens || c.number == unix.SYS_MEMFD_CREATE):
		path, got := d.path(int(c.result)), d.present()
		if c.number == unix.SYS_PIDFD_GETFD {
			got = inherited
		}
		d.prune()
		c.target.found = unix.Stat(path, &c.target.stat) == nil
		if c.target.found && c.target.stat.Mode&unix.S_IFMT == unix.S_IFREG && writable(path) {
			d.addWriter(path, &c.target.stat, got)
		}
		r.Cache.Calls.Intercept(uint32(c.result), d.memory[c.target.inode()] || r.objects.byInode[c.target.inode()] != nil)
	case use.Effect == syscalls.OpensFile && r.objects.watched > 0:
		r.examine(c, uint32(c.result))
	case use.Effect == syscalls.ResizesPath:
		c.target.found = unix.Stat(r.resolve(arch.Addr(c.args[0])), &c.target.stat) == nil
		if _, known := d.writers[c.target.inode()]; c.target.found && !known {
			d.writers[c.target.inode()] = d.present()
		}
	case use.Effect == syscalls.Receives && r.objects.files > 0 && r.hasControl(c, use):
		r.Cache.Calls.InterceptAll(true)
	case use.OfOpenFile() && r.Cache.Calls.Intercepts(uint32(c.args[use.Arg])):
		duplicates := use.Effect == syscalls.Duplicates && (c.number != unix.SYS_FCNTL || c.args[1] == unix.F_DUPFD || c.args[1] == unix.F_DUPFD_CLOEXEC)
		if r.examine(c, uint32(c.args[use.Arg])) && duplicates {
			r.Cache.Calls.Intercept(uint32(c.result), true)
		}
	}
}

// resolve returns the stub's path for one of the program's.
func (r *writeRecorder) resolve(addr arch.Addr) string {
	text, _, _ := bytes.Cut(r.ReadSome(arch.Span(addr, unix.PathMax)), []byte{0})
	path, own := string(text), fmt.Sprintf("/proc/%d/", r.Current)
	for prefix, within := range map[string]string{"/proc/self/": "", "/dev/fd/": "fd/"} {
		if rest, found := strings.CutPrefix(path, prefix); found {
			return own + within + rest
		}
	}
	if strings.HasPrefix(path, "/") {
		return own + "root" + path
	}
	return own + "cwd/" + path
}

// hasControl reports whether a call's messages may carry descriptors.
func (r *writeRecorder) hasControl(c *call, use syscalls.DescriptorUse) bool {
	const controlLength = 40
	return use.Offset == 0 || r.Word(arch.Addr(c.args[use.Offset])+controlLength) != 0
}

// withNotices adds that others have opened or written objects. What has happened to own is the program's doing.
func (r *writeRecorder) withNotices(record eventlog.Record, own space.Inode) eventlog.Record {
	since := r.collectedAt
	r.collectedAt = record.Header().Tick
	if r.objects.watched == 0 {
		return record
	}
	for _, watch := range r.objects.notices.Collect() {
		if o := r.objects.byInode[watch.Inode]; o != nil && o.watch == watch && o.inode != own {
			record = r.log.withIntrusion(record, o, since)
		}
	}
	return record
}

// withWrites adds what a call has done to objects, and to memory by way of a file.
func (r *writeRecorder) withWrites(record eventlog.Record, c *call) eventlog.Record {
	use, t := c.DescriptorUse(), &c.target
	t.found = t.found && syscalls.Errno(c.result) == 0
	if _, writes := r.descriptors.writers[t.inode()]; t.found && writes && !use.OfOpenFile() {
		record = r.changes.withObject(record, t.inode())
	}
	own := t.inode()
	switch o := r.objects.byInode[own]; {
	case t.found && t.memory && use.Effect <= syscalls.WritesAtPointer:
		record = r.withOwnMemory(record, c, use)
	case t.found && o != nil:
		record = r.withFileWrite(record, c, use, o)
	case c.number == unix.SYS_MADVISE && c.args[2] == unix.MADV_REMOVE:
		for _, m := range slices.Collect(r.Space.Within(space.PageSpan(c.args[0], c.args[1]))) {
			if m.Has(space.ExternallyWritable) {
				record, own = r.log.withObjectWrite(record, r.objects.of(m.Inode), m.Offset, m.Len()), m.Inode
			}
		}
	case c.number == unix.SYS_MMAP && c.args[3]&unix.MAP_ANONYMOUS == 0:
		if m, _ := r.Space.At(arch.Addr(c.result)); m.Has(space.ExternallyWritable) {
			record = r.changes.withObject(record, m.Inode)
		}
	case c.birth.child != 0 && !c.birth.has(unix.CLONE_THREAD):
		record = r.withSharing(record, !c.birth.has(unix.CLONE_VM))
	case use.Effect == syscalls.Sends && r.objects.files > 0 && r.hasControl(c, use):
		record = r.withSharing(record, false)
	}
	if c.reference != nil && len(r.objects.byInode) > 0 { // the comparison leaves these out
		record = r.log.withViews(record, cpu.Everything)
	}
	return r.withNotices(record, own)
}

// withSharing adds that another process has the program's descriptors, and perhaps its mappings.
func (r *writeRecorder) withSharing(record eventlog.Record, mappingsToo bool) eventlog.Record {
	r.descriptors.children++
	var shared []*object
	for _, o := range r.objects.byInode {
		if o.writable && !o.exposed && (o.isFile || mappingsToo) {
			shared = append(shared, o)
		}
	}
	for _, o := range shared {
		record = r.log.withExposure(record, o)
	}
	return record
}

// withFileWrite adds what a call has done to its target.
func (r *writeRecorder) withFileWrite(record eventlog.Record, c *call, use syscalls.DescriptorUse, o *object) eventlog.Record {
	_, writes := r.descriptors.writers[o.inode]
	o.writable = o.writable || writes
	if before, now := o.size, uint64(c.target.stat.Size); now != before {
		o.size, r.knowsLogged = now, false
		record = r.log.withFlags(record, o)
		end := min(before, now) // the rest of its page is zeros
		record = r.log.withObjectWrite(record, o, end, uint64(arch.Addr(end).PageUp())-end)
	}
	const shiftsTheRest = unix.FALLOC_FL_COLLAPSE_RANGE | unix.FALLOC_FL_INSERT_RANGE
	switch mode := c.args[1]; {
	case use.Effect <= syscalls.WritesAtPointer:
		return r.log.withObjectWrite(record, o, r.writtenOffset(c, use), c.result)
	case use.Effect == syscalls.Allocates && mode&shiftsTheRest != 0:
		return r.log.withObjectWrite(record, o, c.args[2], endless)
	case use.Effect == syscalls.Allocates && mode&^unix.FALLOC_FL_KEEP_SIZE != 0:
		return r.log.withObjectWrite(record, o, c.args[2], c.args[3])
	case use.Effect == syscalls.MayRewrite && !o.large:
		return r.log.withObjectWrite(record, o, 0, endless)
	}
	return record
}

// writtenOffset returns where in its file a call that has ended began to write.
func (r *writeRecorder) writtenOffset(c *call, use syscalls.DescriptorUse) uint64 {
	descriptor, _ := procfs.ReadDescriptor(r.Current, int(c.args[use.Arg])) // fails only if it has been killed
	appends := descriptor.Flags&unix.O_APPEND != 0
	if c.number == unix.SYS_PWRITEV2 {
		appends = appends && c.args[5]&unix.RWF_NOAPPEND == 0 || c.args[5]&unix.RWF_APPEND != 0
	}
	switch given := c.args[use.Offset]; {
	case appends && !c.target.memory:
		return uint64(c.target.stat.Size) - c.result
	case use.Effect == syscalls.WritesAtOffset && int64(given) != -1:
		return given
	case use.Effect == syscalls.WritesAtPointer && given != 0:
		return r.Word(arch.Addr(given)) - c.result
	}
	return descriptor.Offset - c.result
}

// withOwnMemory adds a write to /proc/PID/mem, which can be to any page. If that is another
// process's, it only adds what the program had there anyway.
func (r *writeRecorder) withOwnMemory(record eventlog.Record, c *call, use syscalls.DescriptorUse) eventlog.Record {
	written := r.Space.MappedPrefix(arch.Span(arch.Addr(r.writtenOffset(c, use)), min(c.result, 1<<31-amd64.PageSize)))
	return r.log.withForcedWrite(record, written)
}

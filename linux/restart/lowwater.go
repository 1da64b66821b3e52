package restart

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// A read may wait for a least count of bytes: a socket's SO_RCVLOWAT, or a terminal's VMIN. Made again
// for the rest, it would wait for the whole count afresh. So its steps take what is queued, and poll in between.
// So do those of a recvmsg with MSG_WAITALL that has had no control message yet: Linux has overwritten the
// size of its room for them, so it goes on only over bytes that come with none.

// lowWaterPoll bounds each of those polls, since TCP and terminals wake no reader for less than the whole count.
const lowWaterPoll = 5 * time.Millisecond

// mayWaitForMore reports whether a result could be a part of a read with a least count.
func mayWaitForMore(row syscalls.Restart, args syscalls.Args, result int64) bool {
	const neverWaits = unix.MSG_DONTWAIT | unix.MSG_PEEK | unix.MSG_OOB | unix.MSG_ERRQUEUE
	switch {
	case row.Waits != syscalls.ToReceive || row.Flags != 0 && args[row.Flags]&neverWaits != 0:
		return false
	case row.Data == syscalls.Bytes:
		return uint64(result) < args[row.Count]
	}
	return row.Data == syscalls.Vector || row.Data == syscalls.Message
}

// leastCount returns that of a read that has moved a part, or 0 if it is not to go on by what is queued.
func (c *Call) leastCount(t thread) int64 {
	f := c.file
	if !mayWaitForMore(c.row, t.Args, c.done) || f.nonblocking || f.packets || !f.isSocket() && f.lowWater == 0 {
		return 0
	}
	waitsForAll := c.row.Flags != 0 && t.Args[c.row.Flags]&unix.MSG_WAITALL != 0
	withControl := c.row.Data == syscalls.Message && t.asksForControl()
	switch {
	case !withControl && f.lowWater <= 1, withControl && t.gotControl(), !t.woken(), !c.mayPoll(t.TID):
		return 0
	case waitsForAll && withControl && !f.opaque:
		return c.total(t)
	case waitsForAll || f.lowWater <= 1:
		return 0
	}
	return min(f.lowWater, c.total(t))
}

// lookAtQueue decides how a read with a least count goes on. readable says that a poll has just said so.
func (c *Call) lookAtQueue(t thread, readable bool) {
	now := inspect(t, c.row)
	c.queued = min(now.queued, c.total(t)-c.done)
	carriesControl := now.descriptors && c.row.Data == syscalls.Message && t.asksForControl()
	switch {
	case now.identity != c.file.identity || carriesControl:
		c.finish(c.done)
	case c.queued > 0 && (c.done < c.least || c.partlyTaken):
		c.ready = true
	case c.done >= c.least || readable || now.ended || c.overdue():
		c.finish(c.done)
	case c.file.gap != 0 && c.left(c.file.gap) == 0:
		c.finish(c.done)
	}
}

func (c *Call) tookQueued(t thread, count int64) {
	c.partlyTaken = count < c.queued
	if c.file.gap != 0 {
		c.began = clock.Now()
	}
	c.lookAtQueue(t, false)
}

// leavesShort reports whether a thread that is detached could not finish the call safely by itself: the
// rest of a read from TCP might never be woken, and that of a recvmsg might lose descriptors.
func (c *Call) leavesShort(t thread) bool {
	switch {
	case c.least == 0:
		return false
	case c.done >= c.least:
		return true
	case c.file.local:
		return c.row.Data == syscalls.Message && t.asksForControl()
	}
	return c.file.isSocket() && c.file.lowWater > 1
}

package procfs

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// OpenFile is what a descriptor names, in terms that hold in other processes too.
type OpenFile struct {
	FD int `json:"fd"`
	// Name is as in /proc/PID/fd.
	Name string `json:"name"`
	// Mode has the file's type, with S_IRUSR and S_IWUSR as it is open.
	Mode   uint32 `json:"mode"`
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	// Local and Remote are an Internet socket's addresses.
	Local  string `json:"local,omitempty"`
	Remote string `json:"remote,omitempty"`
	// PeerInode is that of a Unix socket's other end, while that is open and has been accepted. PeerPID made it.
	PeerInode uint64     `json:"peer_inode,omitempty"`
	PeerPID   ptrace.TID `json:"peer_pid,omitempty"`
}

// OpenFiles describes a thread's lowest descriptors, at most limit of them.
func OpenFiles(tid ptrace.TID, limit int) (files []OpenFile) {
	dir, err := os.Open(path(tid, "fd"))
	if err != nil {
		return nil
	}
	defer dir.Close()                   //nolint:errcheck // only read
	names, _ := dir.Readdirnames(limit) // fails at the end
	for _, name := range names {
		fd, _ := strconv.Atoi(name) // the kernel wrote it
		if file, err := ReadOpenFile(tid, fd); err == nil {
			files = append(files, file)
		}
	}
	return files
}

// ReadOpenFile describes one descriptor. It asks no file system's server, which may be the stopped process.
func ReadOpenFile(tid ptrace.TID, fd int) (OpenFile, error) {
	link := path(tid, "fd/"+strconv.Itoa(fd))
	name, err := os.Readlink(link)
	if err != nil {
		return OpenFile{}, err
	}
	var access unix.Stat_t // the link's own mode tells how it is open
	if err := unix.Lstat(link, &access); err != nil {
		return OpenFile{}, err
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat); err != nil {
		return OpenFile{}, err
	}
	file := OpenFile{
		FD: fd, Name: name, Mode: uint32(stat.Mode)&unix.S_IFMT | access.Mode&(unix.S_IRUSR|unix.S_IWUSR),
		Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino,
	}
	if file.Mode&unix.S_IFMT == unix.S_IFSOCK {
		file.describeSocket(tid)
	}
	return file, nil
}

// describeSocket adds what can be learnt of the other end.
func (f *OpenFile) describeSocket(tid ptrace.TID) {
	// A socket takes on the traffic class of whoever gets a copy of it.
	if ours := ownTrafficClass(); ours != "" && trafficClass(tid) != ours {
		return
	}
	socket, err := CopyDescriptor(tid, f.FD)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(socket) }() // the program has it still
	local, _ := unix.Getsockname(socket)      // nil for a family that we do not know
	if _, isUnix := local.(*unix.SockaddrUnix); !isUnix {
		remote, _ := unix.Getpeername(socket) // nil until it is connected
		f.Local, f.Remote = internetAddress(local), internetAddress(remote)
		return
	}
	if peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
		f.PeerPID = ptrace.TID(peer.Pid)
	}
	f.PeerInode = unixPeer(uint32(f.Inode))
}

var ownTrafficClass = sync.OnceValue(func() string { return trafficClass(ptrace.TID(os.Getpid())) })

// trafficClass returns a thread's net_cls and net_prio groups. Only the first version of cgroups has them.
func trafficClass(tid ptrace.TID) string {
	text, _ := ReadFile(path(tid, "cgroup")) // a kernel without cgroups has none
	groups := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return !strings.Contains(line, "net_") })
	return strings.Join(groups, "\n")
}

func internetAddress(address unix.Sockaddr) string {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)).String()
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)).String()
	}
	return ""
}

// unixPeer asks sock_diag(7) for the other end of a socket of our network namespace. It returns 0 if that cannot tell.
func unixPeer(inode uint32) uint64 {
	const showPeer, peerAttribute, messageSize, noCookie = 0x4, 2, 16, ^uint32(0)
	diag, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(diag) }() // nothing is buffered
	order, body := binary.NativeEndian, []uint32{unix.AF_UNIX, 0, inode, showPeer, noCookie, noCookie}
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + 4*len(body)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request, _ := binary.Append(nil, order, header) // both have fixed sizes
	request, _ = binary.Append(request, order, body)
	if _, err := unix.Write(diag, request); err != nil {
		return 0
	}
	reply := make([]byte, 256)
	size, _ := unix.Read(diag, reply) // the kernel has answered already
	// The peer's is the first attribute, if there is one.
	attribute := reply[unix.SizeofNlMsghdr+messageSize:]
	if size < unix.SizeofNlMsghdr+messageSize+8 || order.Uint16(reply[4:]) != header.Type || order.Uint16(attribute[2:]) != peerAttribute {
		return 0
	}
	return uint64(order.Uint32(attribute[4:]))
}

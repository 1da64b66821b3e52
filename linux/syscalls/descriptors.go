package syscalls

// DescriptorEffect is what a call does that can change a file, and so what its mappings show.
type DescriptorEffect uint8

// The effects.
const (
	_                DescriptorEffect = iota
	WritesAtPosition                  // as many bytes as its result says
	WritesAtOffset                    // likewise at argument Offset, or at the position if that is -1
	WritesAtPointer                   // likewise up to the offset that argument Offset points to, unless that is null
	Resizes
	ResizesPath // the argument is a path
	Allocates   // fallocate
	MayRewrite  // any part of the file
	Duplicates  // its result may be another descriptor of the file
	OpensFile   // its result is a descriptor
	Receives    // descriptors may come in the msghdr at argument Offset, or if that is 0 in several
	Sends       // descriptors may go likewise
)

// DescriptorUse is a call's effect on the descriptor in argument Arg.
type DescriptorUse struct {
	Effect      DescriptorEffect
	Arg, Offset int
}

var descriptorUses = func() map[string]DescriptorUse {
	uses := map[string]DescriptorUse{
		"ftruncate": {Effect: Resizes},
		"truncate":  {Effect: ResizesPath},
		"fallocate": {Effect: Allocates},
		"ioctl":     {Effect: MayRewrite},
		"recvmsg":   {Effect: Receives, Offset: 1},
		"recvmmsg":  {Effect: Receives},
		"sendmsg":   {Effect: Sends, Offset: 1},
		"sendmmsg":  {Effect: Sends},
	}
	rows(uses, DescriptorUse{Effect: WritesAtPosition}, "write", "writev", "sendfile")
	rows(uses, DescriptorUse{Effect: WritesAtOffset, Offset: 3}, "pwrite64", "pwritev", "pwritev2")
	rows(uses, DescriptorUse{Effect: WritesAtPointer, Arg: 2, Offset: 3}, "splice", "copy_file_range")
	rows(uses, DescriptorUse{Effect: Duplicates}, "dup", "dup2", "dup3", "fcntl")
	return rows(uses, DescriptorUse{Effect: OpensFile},
		"open", "openat", "openat2", "creat", "open_by_handle_at", "pidfd_getfd", "memfd_create")
}()

// DescriptorUse returns the zero value for a call that has no such effect.
func (c *Call) DescriptorUse() DescriptorUse { return descriptorUses[c.Name] }

// OfOpenFile reports whether the effect is on the file behind a descriptor.
func (u DescriptorUse) OfOpenFile() bool {
	return u.Effect >= WritesAtPosition && u.Effect <= Duplicates && u.Effect != ResizesPath
}

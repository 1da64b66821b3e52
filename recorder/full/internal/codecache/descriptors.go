//go:build amd64

package codecache

// lastDescriptor stands for all from there on.
const lastDescriptor = 1<<15 - 1

// descriptorSet has a bit for each descriptor.
type descriptorSet [(lastDescriptor + 1) / 64]uint64

// Intercepts reports whether calls that write through a descriptor, or duplicate it, exit to the stub.
func (c *Calls) Intercepts(fd uint32) bool {
	fd = min(fd, lastDescriptor)
	return c.shared.Intercepted[fd/64]>>(fd%64)&1 != 0
}

// Intercept chooses that for one descriptor. The highest ones share a choice, which only InterceptAll takes back.
func (c *Calls) Intercept(fd uint32, on bool) {
	fd = min(fd, lastDescriptor)
	if on {
		c.shared.Intercepted[fd/64] |= 1 << (fd % 64)
	} else if fd != lastDescriptor {
		c.shared.Intercepted[fd/64] &^= 1 << (fd % 64)
	}
}

// InterceptAll chooses it for every descriptor.
func (c *Calls) InterceptAll(on bool) {
	for i := range c.shared.Intercepted {
		c.shared.Intercepted[i] = 0
		if on {
			c.shared.Intercepted[i] = ^uint64(0)
		}
	}
}

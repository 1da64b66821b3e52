//go:build !amd64

package ptdump

import "fmt"

func showRecording(options *Options, _ *files, _ showFunc) error {
	return fmt.Errorf("%s is a backstep recording, which has to be replayed: decode it on an x86-64 machine", options.Path)
}

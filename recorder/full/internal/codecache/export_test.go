//go:build amd64

package codecache

// HasFastLoop lets tests try both kinds of lookup on any processor.
var HasFastLoop = &hasFastLoop

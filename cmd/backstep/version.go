package main

import (
	"runtime/debug"
	"strings"
	"time"
)

// release is the latest release. Its commit has the tag "v" + release.
const release = "0.1.0"

// version adds the date and the hash of any other commit, in a form that dpkg puts in order.
func version() string {
	build, ok := debug.ReadBuildInfo()
	if !ok || build.Main.Version == "v"+release {
		return release
	}
	settings := map[string]string{}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	committed, err := time.Parse(time.RFC3339, settings["vcs.time"])
	switch {
	case err == nil:
		text := release + "+git" + committed.Format("20060102150405") + "." + settings["vcs.revision"][:7]
		if settings["vcs.modified"] == "true" {
			text += ".dirty"
		}
		return text
	case strings.HasPrefix(build.Main.Version, "v"): // fetched as a module
		return build.Main.Version[1:]
	}
	return release
}

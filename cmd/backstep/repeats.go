package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

const repeatable = "repeatable"

// markRepeatable is for options that use each of their values, but are not pflag's own lists.
func markRepeatable(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, repeatable, []string{}) // it exists
	}
}

// checkRepeats refuses a command line in which one value of an option would silently replace another.
func checkRepeats(flags *pflag.FlagSet, args []string) error {
	given := map[string]string{}
	return flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		_, isList := flag.Value.(pflag.SliceValue)
		if _, marked := flag.Annotations[repeatable]; marked || isList {
			return nil
		}
		name, negated := strings.CutPrefix(flag.Name, "no-")
		if negated && flags.Lookup(name) != nil {
			value = "false"
		} else {
			name = flag.Name
		}
		if earlier, twice := given[name]; twice && earlier != value {
			return fmt.Errorf("--%s is given twice, as %q and as %q, and takes one value: leave one out", name, earlier, value)
		}
		given[name] = value
		return nil
	})
}

package localpg

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	embedded "github.com/fergusstrange/embedded-postgres"

	"github.com/onceward/onceward/internal/process"
)

// binVariable names a directory that holds initdb and postgres, or is "embedded".
const binVariable = "ONCEWARD_TEST_POSTGRES_BIN"

// binaries returns a directory with PostgreSQL's programs: the machine's own if
// it has usable ones, else those of embedded-postgres, unpacked below dir.
func binaries(dir string) (bin, origin string, err error) {
	switch bin := os.Getenv(binVariable); bin {
	case "":
		for _, bin := range candidates() {
			if version, err := usable(bin); err == nil {
				return bin, version + " from " + bin, nil
			}
		}
	case "embedded":
	default:
		version, err := usable(bin)
		if err != nil {
			return "", "", fmt.Errorf("%s: %w", binVariable, err)
		}
		return bin, version + " from " + bin, nil
	}

	if bin, err = unpack(dir); err != nil {
		return "", "", fmt.Errorf("this machine has no PostgreSQL 14 or later, and fetching embedded-postgres failed: %w", err)
	}
	version, err := usable(bin)
	return bin, version + " from embedded-postgres", err
}

func candidates() []string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin"} {
		found, _ := filepath.Glob(pattern)
		slices.Reverse(found) // newest first
		dirs = append(dirs, found...)
	}
	return dirs
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) ((\d+)\S*)`)

func usable(bin string) (version string, err error) {
	if _, err := os.Stat(filepath.Join(bin, "initdb")); err != nil {
		return "", err
	}
	output, err := Command(filepath.Join(bin, "postgres"), "--version").Output()
	if err != nil {
		return "", err
	}
	if match := versionLine.FindSubmatch(output); match != nil {
		if major, _ := strconv.Atoi(string(match[2])); major >= 14 {
			return "PostgreSQL " + string(match[1]), nil
		}
	}
	return "", fmt.Errorf("%q is not PostgreSQL 14 or later", output)
}

// unpack has embedded-postgres download and unpack its binaries. The library
// does that only on its way to starting a server, which it cannot do as root
// and cannot crash. An encoding that does not exist stops it at initdb.
func unpack(dir string) (bin string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	port, err := process.FreePort()
	if err != nil {
		return "", err
	}
	root := filepath.Join(dir, "embedded")
	err = embedded.NewDatabase(embedded.DefaultConfig().
		CachePath(filepath.Join(cache, "onceward", "postgres")).
		BinariesPath(root).RuntimePath(filepath.Join(dir, "unused")).
		Port(uint32(port)).Encoding("none").Logger(io.Discard)).Start()

	bin = filepath.Join(root, "bin")
	if _, missing := os.Stat(filepath.Join(bin, "initdb")); missing != nil {
		return "", err
	}
	if os.Geteuid() != 0 {
		return bin, nil
	}
	return bin, filepath.WalkDir(root, func(path string, _ os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}

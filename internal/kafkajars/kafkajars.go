// Package kafkajars has Maven fetch Apache Kafka, through whatever mirror Maven is set up with.
package kafkajars

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Version is the Kafka release that the tests run.
const Version = "4.4.0"

//go:embed pom.xml
var pom []byte

// Fetch returns a directory in the user's cache that holds the jars, and
// downloads them if it is not there.
func Fetch(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "onceward", fmt.Sprintf("kafka-%s-%.4x", Version, sha256.Sum256(pom)))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}

	// Several test processes may get here at once, and Maven cannot share its repository.
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	jars := filepath.Join(dir, "jars")
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}

	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), pom, 0o644); err != nil {
		return "", err
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies",
		"-Dkafka.version="+Version, "-DincludeScope=runtime", "-DoutputDirectory=partial")
	maven.Dir = dir
	if output, err := maven.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetch Kafka with Maven: %w\n%s", err, output)
	}
	return jars, os.Rename(filepath.Join(dir, "partial"), jars)
}

// Package kafkajars has Maven fetch Apache Kafka and what runs on it, through whatever mirror Maven is set up with.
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
var serverPOM []byte

// Fetch is [FetchProject] for Kafka's server and tools.
func Fetch(ctx context.Context) (string, error) { return FetchProject(ctx, "kafka", serverPOM) }

// FetchProject returns a directory in the user's cache that holds the dependencies
// of pom, and downloads them if it is not there. pom may use ${kafka.version}.
func FetchProject(ctx context.Context, name string, pom []byte) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "onceward", fmt.Sprintf("%s-%s-%.4x", name, Version, sha256.Sum256(pom)))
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
		return "", fmt.Errorf("fetch %s with Maven: %w\n%s", name, err, output)
	}
	return jars, os.Rename(filepath.Join(dir, "partial"), jars)
}

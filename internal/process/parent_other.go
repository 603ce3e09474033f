//go:build !linux

package process

import "syscall"

func tieToParent(*syscall.SysProcAttr, syscall.Signal) {}

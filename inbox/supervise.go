package inbox

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

var (
	errAbandoned = errors.New("it ignored its context, and was left behind")
	errExited    = errors.New("the handler ended its goroutine")
)

// supervise runs handlers in a goroutine of their own, so that one that hangs
// cannot take its worker with it. It returns nil if they succeed.
//
// Their context ends a little after patience, so that the server's timeout comes
// first: that keeps the connection, and tells a slow statement from a silent network.
func (a *applier) supervise(ctx context.Context, patience time.Duration, call func(context.Context) (culprit *item, err error)) *failure {
	began, slack := time.Now(), min(a.HandlerTimeout, time.Second)
	limited, cancel := context.WithTimeout(ctx, patience+slack)
	defer cancel()
	returned := make(chan failure, 1)
	go func() {
		f := failure{err: errExited}
		defer func() { returned <- f }()
		f.culprit, f.err = call(limited)
	}()

	giveUp := time.NewTimer(max(patience, a.quickLimit) + 2*slack)
	defer giveUp.Stop()
	defer context.AfterFunc(ctx, func() { giveUp.Reset(slack) })()
	select {
	case f := <-returned:
		if f.err == nil {
			return nil
		}
		f.overdue = time.Since(began) >= patience
		return &f
	case <-giveUp.C:
		return &failure{err: errAbandoned, overdue: true, abandoned: true}
	}
}

func catchPanic(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return f()
}

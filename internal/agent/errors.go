package agent

import (
	"errors"
	"fmt"

	"connectrpc.com/connect"
)

// codedError reads as its cause does, without the code that connect.Error puts first.
type codedError struct{ coded *connect.Error }

func (e codedError) Error() string { return e.coded.Message() }
func (e codedError) Unwrap() error { return e.coded }

// coded gives err, if it isn't nil, a code of the API. A code that it has already stays.
func coded(code connect.Code, err error) error {
	if err == nil {
		return nil
	}
	if has := new(connect.Error); errors.As(err, &has) {
		code = has.Code()
	}
	return codedError{connect.NewError(code, err)}
}

// invalid is for a request that is wrong in itself.
func invalid(err error) error { return coded(connect.CodeInvalidArgument, err) }

// refused is for a request that this host, or this sandbox, can't meet.
func refused(err error) error { return coded(connect.CodeFailedPrecondition, err) }

// unavailable is for a request that may succeed if it is repeated.
func unavailable(err error) error { return coded(connect.CodeUnavailable, err) }

func internal(err error) error { return coded(connect.CodeInternal, err) }

func notFound(id string) error {
	return coded(connect.CodeNotFound, fmt.Errorf("no sandbox has the ID %.128q; 'palisade ps' lists them, and 'palisade events' tells of those that ended", id))
}

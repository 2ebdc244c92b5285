"""The service as a client in another language sees it: through the .proto alone."""

import contextlib
import queue

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from maskwire_proto import rpc
from maskwire_proto.v1 import mask_service_pb2 as pb


class Stub:
    def __init__(self, target, options=()):
        self.channel = grpc.insecure_channel(target, [("grpc.use_local_subchannel_pool", 1), *options])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def method(self, shape, name, response=None):
        """Takes messages or their bytes, and gives bytes unless `response` is a message type."""
        return getattr(self.channel, shape)(
            f"/{rpc.SERVICE}/{name}",
            lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
            response and response.FromString,
        )

    def is_serving(self, service=""):
        answer = health_pb2_grpc.HealthStub(self.channel).Check(health_pb2.HealthCheckRequest(service=service), 60)
        return answer.status == health_pb2.HealthCheckResponse.SERVING

    def put_vocabulary(self, vocabulary):
        return self.method("unary_unary", "PutVocabulary", pb.PutVocabularyResponse)(vocabulary, 60).vocabulary_id

    def compile_later(self, vocabulary_id, guide, timeout=60):
        request = pb.CompileRequest(vocabulary_id=vocabulary_id, guide=guide)
        return self.method("unary_unary", "Compile", pb.CompileResponse).future(request, timeout)

    def compile(self, vocabulary_id, guide):
        return self.compile_later(vocabulary_id, guide).result().guide_id

    def stream_masks(self, **fields):
        call = self.method("unary_stream", "StreamMasks", pb.StreamMasksResponse)
        return list(call(pb.StreamMasksRequest(**fields), 60))

    @contextlib.contextmanager
    def steps(self, response=pb.StepResponse):
        """A function that sends a request on one Step stream and returns its response."""
        requests = queue.SimpleQueue()
        call = self.method("stream_stream", "Step", response)(iter(requests.get, None), 600)

        def step(request):
            requests.put(request)
            return next(call)

        try:
            yield step
        finally:
            requests.put(None)
            call.cancel()

    def step(self, vocabulary_id, *rows, **fields):
        """One request on a stream of its own."""
        with self.steps() as step:
            return step(pb.StepRequest(vocabulary_id=vocabulary_id, rows=rows, **fields))


def error_of(failure):
    """The Error in a failed call's trailing metadata."""
    return pb.Error.FromString(dict(failure.trailing_metadata())[rpc.ERROR_KEY])

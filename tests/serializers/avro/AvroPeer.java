import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.*;
import java.util.*;
import org.apache.avro.*;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;

/** Writes and reads values with Java's Avro, one JSON line for each. See java.py. */
public class AvroPeer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final HexFormat HEX = HexFormat.of();
    static final Map<String, Conversion<?>> CONVERSIONS = new HashMap<>();

    public static void main(String[] arguments) throws IOException {
        for (Conversion<?> each : List.of(
                new Conversions.DecimalConversion(), new Conversions.BigDecimalConversion(),
                new Conversions.UUIDConversion(), new Conversions.DurationConversion(),
                new TimeConversions.DateConversion(), new TimeConversions.TimeMillisConversion(),
                new TimeConversions.TimeMicrosConversion(),
                new TimeConversions.TimestampMillisConversion(),
                new TimeConversions.TimestampMicrosConversion(),
                new TimeConversions.TimestampNanosConversion(),
                new TimeConversions.LocalTimestampMillisConversion(),
                new TimeConversions.LocalTimestampMicrosConversion(),
                new TimeConversions.LocalTimestampNanosConversion())) {
            CONVERSIONS.put(each.getLogicalTypeName(), each);
        }
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            Object answer;
            try {
                answer = Collections.singletonMap("result", run(JSON.readTree(line)));
            } catch (Exception error) {
                answer = Map.of("error", error.toString());
            }
            output.println(JSON.writeValueAsString(answer));
        }
    }

    static Object run(JsonNode request) throws IOException {
        Schema writer = parse(request.get("writer"));
        if (request.has("value")) {
            var bytes = new ByteArrayOutputStream();
            Encoder encoder = request.get("blocks").asBoolean()
                    ? EncoderFactory.get().blockingBinaryEncoder(bytes, null)
                    : EncoderFactory.get().binaryEncoder(bytes, null);
            new GenericDatumWriter<>(writer).write(build(writer, request.get("value")), encoder);
            encoder.flush();
            return HEX.formatHex(bytes.toByteArray());
        }
        Schema reader = parse(request.get("reader"));
        byte[] data = HEX.parseHex(request.get("data").asText());
        BinaryDecoder decoder = DecoderFactory.get().binaryDecoder(data, null);
        GenericData model = new GenericData().setFastReaderEnabled(false);
        Object datum = new GenericDatumReader<>(writer, reader, model).read(null, decoder);
        if (!decoder.isEnd()) throw new IOException("bytes follow the value");
        return describe(reader, datum);
    }

    /** Parses as Confluent's client does. */
    static Schema parse(JsonNode text) {
        return new Schema.Parser(NameValidator.NO_VALIDATION)
                .setValidateDefaults(false).parse(text.asText());
    }

    static Object build(Schema schema, JsonNode node) {
        LogicalType logical = schema.getLogicalType();
        String text = node.asText();
        if (logical != null) {
            Conversion<?> conversion = CONVERSIONS.get(logical.getName());
            Object value = switch (conversion.getConvertedType().getSimpleName()) {
                case "BigDecimal" -> new BigDecimal(text);
                case "UUID" -> UUID.fromString(text);
                case "LocalDate" -> LocalDate.parse(text);
                case "LocalTime" -> LocalTime.parse(text);
                case "LocalDateTime" -> LocalDateTime.parse(text);
                case "Instant" -> Instant.parse(text);
                default -> org.apache.avro.util.TimePeriod.of(
                        node.get(0).asLong(), node.get(1).asLong(), node.get(2).asLong());
            };
            return Conversions.convertToRawType(value, schema, logical, conversion);
        }
        switch (schema.getType()) {
            case RECORD:
                var record = new GenericData.Record(schema);
                for (Schema.Field field : schema.getFields()) {
                    record.put(field.pos(), build(field.schema(), node.get(field.name())));
                }
                return record;
            case ARRAY:
                var items = new ArrayList<>();
                node.forEach(item -> items.add(build(schema.getElementType(), item)));
                return items;
            case MAP:
                var map = new LinkedHashMap<String, Object>();
                node.fieldNames().forEachRemaining(
                        key -> map.put(key, build(schema.getValueType(), node.get(key))));
                return map;
            case UNION: return build(schema.getTypes().get(node.get(0).asInt()), node.get(1));
            case ENUM: return new GenericData.EnumSymbol(schema, text);
            case FIXED: return new GenericData.Fixed(schema, HEX.parseHex(text));
            case BYTES: return ByteBuffer.wrap(HEX.parseHex(text));
            case STRING: return text;
            case INT: return node.asInt();
            case LONG: return node.asLong();
            case FLOAT: return (float) Double.parseDouble(text);
            case DOUBLE: return Double.parseDouble(text);
            case BOOLEAN: return node.asBoolean();
            default: return null;
        }
    }

    static Object describe(Schema schema, Object datum) {
        LogicalType logical = schema.getLogicalType();
        if (logical != null) {
            Object value = Conversions.convertToLogicalType(
                    datum, schema, logical, CONVERSIONS.get(logical.getName()));
            return value instanceof org.apache.avro.util.TimePeriod period
                    ? List.of(period.getMonths(), period.getDays(), period.getMillis())
                    : value.toString();
        }
        var map = new LinkedHashMap<String, Object>();
        switch (schema.getType()) {
            case RECORD:
                for (Schema.Field field : schema.getFields()) {
                    Object value = ((GenericRecord) datum).get(field.pos());
                    map.put(field.name(), describe(field.schema(), value));
                }
                return map;
            case ARRAY:
                var items = new ArrayList<>();
                ((List<?>) datum).forEach(item -> items.add(describe(schema.getElementType(), item)));
                return items;
            case MAP:
                ((Map<?, ?>) datum).forEach((key, value) ->
                        map.put(key.toString(), describe(schema.getValueType(), value)));
                return map;
            case UNION:
                int index = GenericData.get().resolveUnion(schema, datum);
                return Arrays.asList(index, describe(schema.getTypes().get(index), datum));
            case FIXED: return HEX.formatHex(((GenericFixed) datum).bytes());
            case BYTES:
                byte[] bytes = new byte[((ByteBuffer) datum).remaining()];
                ((ByteBuffer) datum).duplicate().get(bytes);
                return HEX.formatHex(bytes);
            case ENUM, STRING: return datum.toString();
            case FLOAT, DOUBLE: return Double.toString(((Number) datum).doubleValue());
            default: return datum;
        }
    }
}

/* PyTorch's exceptions, checks and log. */
#pragma once

#include "macros.h"

namespace c10 {

template <class T> std::ostream &operator<<(std::ostream &to, const std::vector<T> &items) {
    for (size_t i = 0; i < items.size(); i++)
        to << (i ? " " : "") << items[i];
    return to;
}

template <class... Parts> std::string str(const Parts &...parts) {
    std::ostringstream text;
    (void)(text << ... << parts);
    return text.str();
}

class Error : public std::exception {
    std::string message_;

  public:
    explicit Error(std::string message) : message_(std::move(message)) {}
    const char *what() const noexcept override { return message_.c_str(); }
    const char *what_without_backtrace() const noexcept { return what(); }
    const std::string &msg() const { return message_; }
    virtual const char *python_class() const { return "RuntimeError"; }
};

#define KILN_EXCEPTION(Name, Base, in_python)                                                                \
    struct Name : Base {                                                                                     \
        explicit Name(std::string message = "") : Base(std::move(message)) {}                                \
        const char *python_class() const override { return in_python; }                                      \
    }
KILN_EXCEPTION(IndexError, Error, "IndexError");
KILN_EXCEPTION(ValueError, Error, "ValueError");
KILN_EXCEPTION(TypeError, Error, "TypeError");
KILN_EXCEPTION(NotImplementedError, Error, "NotImplementedError");

inline void ShowLogInfoToStderr() {}

}

namespace kiln {

template <class Exception, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const char *otherwise, const Parts &...parts) {
    throw Exception(sizeof...(Parts) ? c10::str(parts...) : otherwise);
}

void warn(const std::string &message);

enum Severity { LOG_INFO, LOG_WARNING, LOG_ERROR, LOG_FATAL };

/* One line of LOG or CHECK. As in PyTorch, INFO is not shown, and FATAL throws. */
struct LogLine {
    Severity severity;
    std::ostringstream text;
    LogLine(Severity level, const char *place) : severity(level) { text << place; }
    ~LogLine() noexcept(false);
    std::ostream &stream() { return text; }
};

}

#define KILN_PLACE __FILE__ ":" C10_STRINGIZE(__LINE__)
#define TORCH_CHECK_WITH(Exception, condition, ...)                                                          \
    if (C10_UNLIKELY(!(condition))) {                                                                        \
        ::kiln::fail<::c10::Exception>("Expected " #condition " to be true, but got false.", ##__VA_ARGS__); \
    }
#define TORCH_CHECK(...) TORCH_CHECK_WITH(Error, __VA_ARGS__)
#define TORCH_CHECK_INDEX(...) TORCH_CHECK_WITH(IndexError, __VA_ARGS__)
#define TORCH_CHECK_VALUE(...) TORCH_CHECK_WITH(ValueError, __VA_ARGS__)
#define TORCH_CHECK_TYPE(...) TORCH_CHECK_WITH(TypeError, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(...) TORCH_CHECK_WITH(NotImplementedError, __VA_ARGS__)
#define TORCH_CHECK_ARG(condition, position, ...)                                                            \
    TORCH_CHECK(condition, "invalid argument ", position, ": ", __VA_ARGS__)
#define TORCH_INTERNAL_ASSERT(condition, ...)                                                                \
    TORCH_CHECK(condition, #condition " INTERNAL ASSERT FAILED at " KILN_PLACE ". ", ##__VA_ARGS__)
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY TORCH_INTERNAL_ASSERT
#define AT_ASSERT(...)                                                                                       \
    do {                                                                                                     \
        TORCH_INTERNAL_ASSERT(__VA_ARGS__)                                                                   \
    } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) ::kiln::fail<::c10::Error>("", ##__VA_ARGS__)
#define C10_THROW_ERROR(Exception, message) throw ::c10::Exception(message)
#define TORCH_WARN(...) ::kiln::warn(::c10::str(__VA_ARGS__));
#define TORCH_WARN_ONCE(...)                                                                                 \
    [[maybe_unused]] static const bool C10_CONCATENATE(kiln_warned_, __LINE__) =                             \
        (::kiln::warn(::c10::str(__VA_ARGS__)), true)

#define KILN_LOG_IF(severity, condition)                                                                     \
    for (bool kiln_is_due = static_cast<bool>(condition); kiln_is_due; kiln_is_due = false)                  \
    ::kiln::LogLine(::kiln::severity, "[" KILN_PLACE "] ").stream()
#define KILN_CHECK_THAT(a, op, b)                                                                            \
    KILN_LOG_IF(LOG_FATAL, !((a)op(b))) << "Check failed: " #a " " #op " " #b " "
#define TORCH_CHECK_EQ(a, b) KILN_CHECK_THAT(a, ==, b)
#define TORCH_CHECK_NE(a, b) KILN_CHECK_THAT(a, !=, b)
#define TORCH_CHECK_LT(a, b) KILN_CHECK_THAT(a, <, b)
#define TORCH_CHECK_LE(a, b) KILN_CHECK_THAT(a, <=, b)
#define TORCH_CHECK_GT(a, b) KILN_CHECK_THAT(a, >, b)
#define TORCH_CHECK_GE(a, b) KILN_CHECK_THAT(a, >=, b)
#define LOG(severity) KILN_LOG_IF(LOG_##severity, true)
#define LOG_IF(severity, condition) KILN_LOG_IF(LOG_##severity, condition)
#define VLOG(level) LOG(INFO)
#define CHECK(condition) KILN_LOG_IF(LOG_FATAL, !(condition)) << "Check failed: " #condition " "

inline int FLAGS_caffe2_log_level = kiln::LOG_WARNING;
